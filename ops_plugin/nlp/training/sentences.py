"""Remembers the labels of the sentences that spaCy cut a doc into, since cutting is slow."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy
from spacy.attrs import DEP, ENT_TYPE, HEAD, MORPH, ORTH, POS, TAG
from spacy.training import Example

# All that any component's `initialize` asks of a whole pass.
LABEL_ATTRIBUTES: list[int] = [ORTH, TAG, POS, MORPH, HEAD, DEP, ENT_TYPE]


class Cut(NamedTuple):
    """All that decides which examples a doc is cut into."""

    gold_preproc: bool
    max_length: int
    tokenizer_rules: object


class Sentences:
    def __init__(self, examples: Iterable[Example], cut: Cut) -> None:
        self.cut = cut
        parts = [example.reference.to_array(list(LABEL_ATTRIBUTES)) for example in examples]
        self._rows = numpy.concatenate([numpy.zeros((0, len(LABEL_ATTRIBUTES)), "uint64"), *parts])
        self._ends = numpy.cumsum([len(part) for part in parts], dtype=int)

    @staticmethod
    def most_bytes(n_tokens: int) -> int:
        """At worst each token is a sentence, with an end of its own. The rest is for Python's objects."""
        return 8 * (len(LABEL_ATTRIBUTES) + 1) * n_tokens + 700

    def read_columns(self, attributes: Sequence[int]) -> list[numpy.ndarray]:
        """For each sentence, (tokens, attributes)."""
        columns = self._rows[:, [LABEL_ATTRIBUTES.index(attribute) for attribute in attributes]]
        return numpy.split(columns, self._ends)[:-1]
