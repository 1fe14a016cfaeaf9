"""The texts and training batches of the transformer benchmarks."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ..corpus import read_docs


class Texts(NamedTuple):
    strings: list[str]
    n_words: int


def first_texts(texts: Iterable[str], n_words: float) -> Texts:
    """The fewest of the first texts that have this many tokens, or all of them."""
    tokenizer, chosen, total = spacy.blank("en").tokenizer, [], 0
    for text in texts:
        if total >= n_words:
            break
        chosen.append(text)
        total += len(tokenizer(text))
    return Texts(chosen, total)


def shortened(texts: Iterable[str]) -> list[str]:
    """A few words of each, which is as much as a dry run has time for."""
    return [" ".join(text.split()[:6]) for text in texts]


def example_of(gold: Doc) -> Example:
    spaces = [bool(token.whitespace_) for token in gold]
    return Example(Doc(gold.vocab, words=[token.text for token in gold], spaces=spaces), gold)


def training_batches(nlp: Language, path: Path, n_batches: int, n_words: int) -> list[list[Example]]:
    """The first batches of a corpus. Each ends with the doc that brings it within a twentieth of its size."""
    docs = (doc for doc in read_docs(path, nlp.vocab) if len(doc) <= n_words)
    batches: list[list[Example]] = [[] for _ in range(n_batches)]
    for batch in batches:
        while sum(map(len, batch)) < 0.95 * n_words:
            if (doc := next(docs, None)) is None:
                raise ValueError(f"{path} is too small for {n_batches} batches of {n_words:,} words")
            batch.append(example_of(doc))
    return batches
