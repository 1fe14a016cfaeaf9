"""Where a stream's docs come from. spaCy does not say, so this reads the variables of its generators.

If those are not as expected nothing is found, which only costs time.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from types import ModuleType
from typing import Any

import spacy.language
import spacy.util

# `en_core_web_sm` waits for the device three times in a batch, so each wait gets this share of the next one.
_WAITS_PER_BATCH = 3
_SEQUENCE_ITERATORS: tuple[type, ...] = type(iter([])), type(iter(()))
# This is Python's name for what a generator expression iterates over.
_ITERATED = ".0"


def _variables_of(generator: object, module: ModuleType) -> dict[str, Any]:
    """Empty unless the generator is that module's. The user's own can do anything."""
    if inspect.isgenerator(generator) and generator.gi_frame and generator.gi_frame.f_globals is vars(module):
        return dict(inspect.getgeneratorlocals(generator))
    return {}


def step_behind(docs: object) -> tuple[object, object] | None:
    """If these docs come from a component in `nlp.pipe`, that component and its input."""
    variables = _variables_of(docs, spacy.util)
    return (variables["proc"], variables["docs"]) if {"proc", "docs"} <= variables.keys() else None


class Supply:
    """The input of a pipeline's first component."""

    def __init__(self, docs: object) -> None:
        self._nlp: Any = None
        while _ITERATED in (variables := _variables_of(docs, spacy.language)):
            self._nlp, docs = variables.get("self", self._nlp), variables[_ITERATED]
        self._items: Any = docs if type(docs) in _SEQUENCE_ITERATORS else None
        self._n_prepared = 0

    def n_at_hand(self) -> int:
        """How many docs can be taken early without anyone noticing.

        Whoever feeds any other stream than a list may be waiting for the last doc. A list may still grow, so
        it must not be read past its end. And what is tokenized in a memory zone must not outlast that.
        """
        if self._items is None or (self._nlp is not None and self._nlp.vocab.in_memory_zone):
            return 0
        return length_hint(self._items)

    def prepare_texts(self, batch_size: int, whole: bool = False) -> None:
        """Shows some of the next batch's texts to the tokenizer. They stay in their list until due."""
        prepare: Callable[[Sequence[object]], None] | None
        prepare = getattr(getattr(self._nlp, "tokenizer", None), "_prepare", None)
        if prepare and length_hint(self._items or ()):
            texts, n_taken = _place_of(self._items)
            start = max(self._n_prepared, n_taken)
            share = batch_size if whole else -(-batch_size // _WAITS_PER_BATCH)
            self._n_prepared = min(start + share, n_taken + batch_size)
            prepare(texts[start : self._n_prepared])


def _place_of(items: Iterator[object]) -> tuple[Sequence[object], int]:
    """An iterator's list and its place in there, as it would give them to `pickle`."""
    reduced: Any = items.__reduce__()
    return reduced[1][0], reduced[2]
