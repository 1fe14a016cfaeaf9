"""Makes `trf_data` follow tokens that were merged or split after the transformer ran.

spaCy leaves it as it was, so a listener would give each later token the vectors of a neighbour.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import numpy
from spacy.attrs import IDX, LENGTH
from spacy.tokens import Doc

from ...arrays import offsets_of, ranges
from ...ops.support.checks import I64
from ..tokens.columns import Tokens

DataT = TypeVar("DataT")

# The attribute of `trf_data` that has the character at which each of its tokens ends. `to_bytes` omits it.
_TOKEN_ENDS = "_token_ends"


def _token_ends(doc: Doc) -> numpy.ndarray:
    return doc.to_array([IDX, LENGTH]).sum(axis=1, dtype=I64)


def note_tokens(doc: Doc, data: object) -> None:
    setattr(data, _TOKEN_ENDS, _token_ends(doc))


def defer_data(tokens: Tokens, data_of: Callable[[int], object]) -> None:
    """Each doc gets its `trf_data` once there is a doc. `data_of` takes the doc's place in the batch."""
    ends, bounds = numpy.add(*tokens.columns([IDX, LENGTH])).view(I64), tokens.bounds

    def write(place: int, doc: Doc) -> None:
        data = doc._.trf_data = data_of(place)
        setattr(data, _TOKEN_ENDS, ends[bounds[place] : bounds[place + 1]])

    tokens.defer(write)


class Realigner(ABC, Generic[DataT]):
    """Gives each token the pieces of all the transformer's tokens that it shares a character with."""

    data_type: type[DataT]

    @abstractmethod
    def count_tokens(self, data: DataT) -> int: ...

    @abstractmethod
    def pieces_per_token(self, data: DataT) -> numpy.ndarray: ...

    @abstractmethod
    def regrouped(self, data: DataT, pieces: numpy.ndarray, pieces_per_token: numpy.ndarray) -> DataT:
        """`pieces` lists each new token's pieces in turn, by their places in the old alignment."""

    def follow_tokens(self, docs: Iterable[Doc]) -> None:
        for doc in docs:
            if len(doc) and isinstance(data := doc._.trf_data, self.data_type):
                self._follow(doc, data)

    def _follow(self, doc: Doc, data: DataT) -> None:
        old_ends, ends = getattr(data, _TOKEN_ENDS, []), _token_ends(doc)
        if numpy.array_equal(old_ends, ends):
            return
        n_tokens = self.count_tokens(data)
        if n_tokens and n_tokens == len(old_ends) and old_ends[-1] == ends[-1]:
            offsets = offsets_of(self.pieces_per_token(data))
            firsts = offsets[numpy.searchsorted(old_ends, doc.to_array(IDX).astype(I64), "right")]
            counts = offsets[numpy.searchsorted(old_ends, ends) + 1] - firsts
            doc._.trf_data = self.regrouped(data, ranges(firsts, counts), counts)
            note_tokens(doc, doc._.trf_data)
        elif n_tokens != len(doc):
            raise ValueError(
                f"a doc has {len(doc)} tokens, but its trf_data was made for {n_tokens}. "
                "Run the transformer again after merging or splitting its tokens"
            )
