"""Passes over spaCy's `Corpus` that unpack each file, cut each doc and tokenize each text only once."""

import random
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy
import spacy.training.example
from spacy.attrs import ORTH, SPACY
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Corpus, Example
from spacy.training.augment import dont_augment
from spacy.training.corpus import FILE_TYPE, walk_corpus
from spacy.vocab import Vocab

from ...upstream.rebinding import WHILE_ACTIVE
from ..runner.language import Runner
from .kept import CorpusFile, Rules, Source, forget_all_corpora, kept_corpus, rules_of


class Gold(NamedTuple):
    """Attributes of an example's reference."""

    vocab: Vocab
    columns: numpy.ndarray  # (tokens, attributes)


class CorpusPass(Iterator[Example]):
    """Gives the examples that spaCy's generator gives. They are new objects, which share nothing."""

    def __init__(self, corpus: Corpus, nlp: Language) -> None:
        self._reader = _Reader(corpus, nlp)
        self.is_augmented = corpus.augmenter is not dont_augment
        self._examples: Iterator[Example] | None = None

    def __next__(self) -> Example:
        if self._examples is None:
            self._examples = self._reader.examples()
        return next(self._examples)

    def close(self) -> None:
        self._examples = iter(())

    def skim(self, attributes: Sequence[int]) -> Iterator[Gold]:
        """Uses up the pass, as iterating would, but makes no example again that it has made before."""
        if self._examples is not None or self.is_augmented:
            return _gold_of(self, attributes)
        self.close()
        return self._reader.gold(attributes)


class _Reader:
    def __init__(self, corpus: Corpus, nlp: Language) -> None:
        self._source = Source(corpus.path, corpus.gold_preproc, corpus.max_length)
        self._corpus, self._nlp, self._kept = corpus, nlp, kept_corpus(nlp, self._source)

    def examples(self) -> Iterator[Example]:
        for file, number in self._references():
            yield from self._corpus.augmenter(self._nlp, self._make_example(file, number))

    def gold(self, attributes: Sequence[int]) -> Iterator[Gold]:
        vocab, rules = self._nlp.vocab, rules_of(self._nlp)
        for file, number in self._references():
            if not file.tokenization(number, rules):
                # Making the docs adds their strings to the vocabulary, and raises if they are faulty.
                self._tokenize(file.docs.make_doc(number, vocab), file, number, rules)
            yield Gold(vocab, file.docs.read_columns(number, attributes))

    def _references(self) -> Iterator[tuple[CorpusFile, int]]:
        """The gold doc of each example, as its file and its number in there."""
        _, gold_preproc, max_length = self._source
        for file, number in self._ordered_docs():
            if not gold_preproc and (max_length == 0 or file.docs.lengths[number] < max_length):
                yield file, number
                continue
            sentences = file.sentences.get(number) or self._cut(file, number)
            yield from ((sentences, each) for each in range(len(sentences.docs.lengths)))
            if gold_preproc and not sentences.docs.lengths:
                yield file, number

    def _cut(self, file: CorpusFile, number: int) -> CorpusFile:
        _, gold_preproc, max_length = self._source
        doc = file.docs.make_doc(number, self._nlp.vocab)
        spans = doc.sents if doc.has_annotation("SENT_START") else ()
        usable = (span for span in spans if gold_preproc or len(span) < max_length)
        sentences = CorpusFile(file.docs.pack(number, usable))
        self._kept.keep_sentences(file, number, sentences)
        return sentences

    def _ordered_docs(self) -> Iterable[tuple[CorpusFile, int]]:
        if not self._corpus.shuffle:
            return self._stored_docs()
        docs = []
        for file, number in self._stored_docs():
            # spaCy makes all docs before it shuffles, so a faulty one raises before the first example.
            file.docs.make_doc(number, self._nlp.vocab)
            docs.append((file, number))
        random.shuffle(docs)
        return docs

    def _stored_docs(self) -> Iterator[tuple[CorpusFile, int]]:
        """Each doc that has tokens."""
        paths, count = walk_corpus(self._corpus.path, FILE_TYPE), 0
        self._kept.keep_only(paths)
        for path in paths:
            file = self._kept.open(path)
            file.docs.add_strings(self._nlp.vocab)
            for number in numpy.flatnonzero(file.docs.lengths).tolist():
                yield file, number
                count += 1
                # As in spaCy, the limit ends only this file, and each later one still gives one doc.
                if 1 <= self._corpus.limit <= count:
                    break

    def _make_example(self, file: CorpusFile, number: int) -> Example:
        example, vocab, rules = blank_example(), self._nlp.vocab, rules_of(self._nlp)
        file.docs.fill(example.reference, number, vocab)
        known = file.tokenization(number, rules)
        if not known or not known.fill(example.predicted, vocab):
            example.predicted = self._tokenize(example.reference, file, number, rules)
        return example

    def _tokenize(self, reference: Doc, file: CorpusFile, number: int, rules: Rules | None) -> Doc:
        if self._source.gold_preproc or reference.has_unknown_spaces:
            words, spaces = reference.to_array([ORTH, SPACY]).T.tolist()
            predicted = Doc(self._nlp.vocab, words, spaces)
        else:
            predicted = self._nlp.make_doc(reference.text)
        file.remember(number, predicted, rules)
        return predicted


def blank_example() -> Example:
    """Its docs are only allocated, and must each be initialized or replaced.

    `Example` lists the texts of the docs that it is given, which takes longer than making the docs, and it
    replaces those lists before it reads them.
    """
    return Example(Doc.__new__(Doc), Doc.__new__(Doc))


def _gold_of(examples: Iterable[Example], attributes: Sequence[int]) -> Iterator[Gold]:
    for example in examples:
        doc = example.reference
        yield Gold(doc.vocab, doc.to_array(list(attributes)).reshape(len(doc), len(attributes)))


def read_gold(examples: Iterable[Example], attributes: Sequence[int]) -> Iterator[Gold]:
    return examples.skim(attributes) if isinstance(examples, CorpusPass) else _gold_of(examples, attributes)


def _is_plain(corpus: Corpus) -> bool:
    """Whether it has no methods but spaCy's."""
    return type(corpus) is Corpus and vars(corpus).keys().isdisjoint(vars(Corpus))


Read = Callable[[Corpus, Language], Iterator[Example]]
Validate = Callable[[Iterable[Example], str], None]


def _reading_once(stock: Read) -> Read:
    def read(corpus: Corpus, nlp: Language) -> Iterator[Example]:
        return (
            CorpusPass(corpus, nlp) if _is_plain(corpus) and isinstance(nlp, Runner) else stock(corpus, nlp)
        )

    # `deactivate` drops this function, and with it goes all that was kept.
    weakref.finalize(read, forget_all_corpora)
    return read


def _skimming(stock: Validate) -> Validate:
    def validate_examples(examples: Iterable[Example], method: str) -> None:
        """Each component's `initialize` goes through a whole pass only to see that it gives examples."""
        if isinstance(examples, CorpusPass) and not examples.is_augmented:
            for _ in examples.skim([ORTH]):
                pass
        else:
            stock(examples, method)

    return validate_examples


def rebind() -> None:
    WHILE_ACTIVE.wrap(Corpus, "__call__", _reading_once)
    WHILE_ACTIVE.wrap(spacy.training.example, "validate_examples", _skimming)
