"""A batch's spans of pieces, and the slabs of them that go through the encoder at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from ....arrays import offsets_of
from ....fusion.size_classes import padded_rows
from ....ops.support.checks import F32, I32
from .network import Embeddings

# This many rows keep a large card busy. They bound the working memory, however long a doc is.
MOST_SLAB_ROWS = 8192
_FEWEST_ROWS = 64
# A size class has room for one span for each so many of its rows.
_ROWS_PER_SPAN = 8


class Spans(NamedTuple):
    """All but `lengths` have an entry for each piece of each span."""

    lengths: numpy.ndarray
    ids: numpy.ndarray
    types: numpy.ndarray | None
    # Each piece's vector, times its share, is added to this row of the output. `n_rows` means to none.
    targets: numpy.ndarray
    shares: numpy.ndarray | None
    n_rows: int


class SlabInputs(NamedTuple):
    """Views of one array on the device. Rows past the last span are padding, and go to no target."""

    ids: Tensor
    positions: Tensor
    types: Tensor
    targets: Tensor
    shares: Tensor
    offsets: Tensor

    @classmethod
    def within(cls, packed: Tensor, n_rows: int) -> "SlabInputs":
        *integers, shares, offsets = packed.split([n_rows] * _N_COLUMNS + [len(packed) - n_rows * _N_COLUMNS])
        ids, positions, types, targets = integers
        return cls(ids, positions, types, targets, shares.view(torch.float32).unsqueeze(1), offsets)


_N_COLUMNS = len(SlabInputs._fields) - 1


class Slab:
    """Some whole spans, on the host."""

    def __init__(self, spans: Spans, lengths: numpy.ndarray, start: int, embeddings: Embeddings) -> None:
        self.lengths, self._offsets = lengths, offsets_of(lengths)
        self.n_pieces = int(self._offsets[-1])
        self._spans, self._pieces = spans, slice(start, start + self.n_pieces)
        self.ids = spans.ids[self._pieces]
        self.types = numpy.zeros_like(self.ids) if spans.types is None else spans.types[self._pieces]
        self.positions = self._find_positions(embeddings.padding_id)
        tables = embeddings.words, embeddings.positions, embeddings.types
        looked_up = {"piece id": self.ids, "position": self.positions, "token type": self.types}
        for (name, rows), table in zip(looked_up.items(), tables, strict=True):
            # PyTorch would find this on the card, and that ends the process's use of CUDA.
            if table is not None and not 0 <= rows.min() <= rows.max() < len(table.weight):
                raise IndexError(
                    f"a span has the {name} {rows.max() if rows.min() >= 0 else rows.min()}, but the "
                    f"transformer has {len(table.weight)} of those. Check its piece vocabulary and window"
                )

    def _find_positions(self, padding_id: int | None) -> numpy.ndarray:
        starts = self._offsets[:-1]
        if padding_id is None:
            return numpy.arange(self.n_pieces) - starts.repeat(self.lengths)
        counts = self.ids != padding_id
        counted = offsets_of(counts)
        return (counted[1:] - counted[starts].repeat(self.lengths)) * counts + padding_id

    @property
    def size_class(self) -> int | None:
        """The rows that a small slab is padded to, so that one recording serves many slabs."""
        return padded_rows(max(self.n_pieces, _ROWS_PER_SPAN * len(self.lengths)), _FEWEST_ROWS)

    def pack(self, size_class: int | None = None) -> numpy.ndarray:
        """The array that `SlabInputs` are views of."""
        spans, pieces, n_rows = self._spans, self._pieces, size_class or self.n_pieces
        n_spans = size_class // _ROWS_PER_SPAN if size_class else len(self.lengths)
        packed = numpy.zeros(_N_COLUMNS * n_rows + n_spans + 1, I32)
        columns, offsets = packed[: -n_spans - 1].reshape(_N_COLUMNS, n_rows), packed[-n_spans - 1 :]
        targets, shares = columns[-2], columns[-1].view(F32)
        targets[:], offsets[:] = spans.n_rows, self.n_pieces
        columns[:-1, : self.n_pieces] = self.ids, self.positions, self.types, spans.targets[pieces]
        shares[: self.n_pieces] = 1 if spans.shares is None else spans.shares[pieces]
        offsets[: len(self._offsets)] = self._offsets
        return packed


def slabs_of(spans: Spans, embeddings: Embeddings) -> Iterator[Slab]:
    """They are about equal in size, since a small last one would cost the host as much as a full one."""
    offsets = offsets_of(spans.lengths)
    n_pieces = int(offsets[-1])
    n_slabs = -(-n_pieces // MOST_SLAB_ROWS)
    cuts = sorted({int(offsets.searchsorted(n_pieces * i // n_slabs)) for i in range(n_slabs + 1)})
    for first, last in zip(cuts, cuts[1:], strict=False):
        yield Slab(spans, spans.lengths[first:last], int(offsets[first]), embeddings)
