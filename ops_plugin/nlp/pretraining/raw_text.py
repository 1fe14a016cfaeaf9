"""Gives the examples of spaCy's `JsonlCorpus` without making an object of each token three times over."""

from collections.abc import Callable, Iterator

import srsly
from spacy.attrs import ORTH, SPACY
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example, JsonlCorpus
from spacy.training.corpus import walk_corpus

from ...upstream.rebinding import WHILE_ACTIVE
from ..runner.language import Runner
from ..training.corpus import blank_example

Read = Callable[[JsonlCorpus, Language], Iterator[Example]]


def _examples(corpus: JsonlCorpus, nlp: Language) -> Iterator[Example]:
    for path in walk_corpus(corpus.path, ".jsonl"):
        for record in srsly.read_jsonl(path):
            doc = nlp.make_doc(record["text"])
            if len(doc) >= corpus.min_length and not 1 <= corpus.max_length <= len(doc):
                yield _example_of(doc, nlp)


def _example_of(doc: Doc, nlp: Language) -> Example:
    words, spaces = doc.to_array([ORTH, SPACY]).T.tolist()
    # A custom tokenizer's docs may have a vocabulary of their own, whose ids the pipeline's does not know.
    if doc.vocab is not nlp.vocab:
        words = [token.text for token in doc]
    example = blank_example()
    example.predicted = doc
    Doc.__init__(example.reference, nlp.vocab, words, spaces)
    return example


def _reading_by_arrays(stock: Read) -> Read:
    return lambda corpus, nlp: (_examples if isinstance(nlp, Runner) else stock)(corpus, nlp)


def rebind() -> None:
    WHILE_ACTIVE.wrap(JsonlCorpus, "__call__", _reading_by_arrays)
