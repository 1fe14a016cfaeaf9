"""What fused steps pass to each other: the rows of a matrix, a list of matrices or a `Ragged`."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy

from ..device.array_types import Array
from ..device.base import Device
from ..ops.batching import flatten
from ..ops.fused.spacing import Spacing, spacing_of
from ..ops.support.checks import I32, I64, host_array
from ..ops.support.sequences import Sequences, upload_lengths

# Computes the rows from `start` up to `stop`.
RowReader = Callable[[int, int], Array]
# Past this many lengths, an op checks them on the device sooner than the host can fetch and sum them.
_MOST_FETCHED_LENGTHS = 8192


class Form(Enum):
    """The type that thinc would give the rows."""

    MATRIX = "a matrix"
    LIST = "a list of matrices"
    RAGGED = "a Ragged"


class Ownership(Enum):
    """Who else can reach the rows. Fused steps never write to their input, but other layers may."""

    # A fused step made them, and nobody else has seen them.
    OURS = 1
    # They are somebody else's, who may overwrite them once the call has returned.
    SHARED = 2
    # They are somebody else's, who leaves them alone until the backward pass is over.
    STABLE = 3
    # They are somebody else's, and stand in for a copy that thinc would have made by now.
    BORROWED = 4


class Lengths:
    """The lengths of a batch's sequences. They cross between host and device only when needed, and once."""

    __slots__ = ("_device", "_for_thinc", "_on_host", "_sequences", "_total")

    def __init__(self, device: Device, on_host: numpy.ndarray | None, for_thinc: Array | None = None) -> None:
        self._device, self._on_host, self._for_thinc = device, on_host, for_thinc
        self._sequences: Sequences | None = None
        self._total: int | None = None

    @property
    def on_host(self) -> numpy.ndarray:
        if self._on_host is None:
            self._on_host = host_array(self._device, self._for_thinc).astype(I64)
        return self._on_host

    @property
    def total(self) -> int:
        """Their sum, or -1 if they are no vector of counts. Nothing checks that when a `Ragged` is made."""
        if self._total is None:
            lengths = self.on_host
            self._total = int(lengths.sum()) if lengths.ndim == 1 and lengths.min(initial=0) >= 0 else -1
        return self._total

    @property
    def for_thinc(self) -> Array:
        if self._for_thinc is None:
            self._for_thinc = self._device.upload(self.on_host.astype(I32))
        return self._for_thinc

    @property
    def for_kernels(self) -> Sequences:
        if self._sequences is None:
            self._sequences = upload_lengths(self._device, self.on_host)
        return self._sequences

    def spacing(self, pad: int) -> Spacing:
        return spacing_of(self._device, self.on_host, pad)

    @property
    def are_slow_to_fetch(self) -> bool:
        return self._on_host is None and self.for_thinc.size > _MOST_FETCHED_LENGTHS

    def cover(self, n_rows: int) -> bool:
        """Whether they divide up exactly this many rows."""
        return self.total == n_rows


class Layout(NamedTuple):
    """How rows are divided into sequences. It keeps no rows alive, so a backward pass can hold on to it."""

    form: Form
    lengths: Lengths


class RaggedIds(NamedTuple):
    """A `Ragged` of integers whose lengths are still on the host."""

    ids: Array
    layout: Layout


class Batch:
    """Float32 rows on the device, at least one of them.

    `source` is a matrix, or matrices that are yet to be joined, or a function that computes a range of rows.
    With the last, a later step can work through a long batch without holding all of it.
    """

    __slots__ = ("_layout", "_source", "device", "form", "original", "ownership", "shape")

    def __init__(
        self,
        device: Device,
        source: Array | list[Array] | RowReader,
        shape: tuple[int, ...],
        layout: Layout | None = None,
        ownership: Ownership = Ownership.OURS,
    ) -> None:
        self.device, self._source, self.shape, self.ownership = device, source, shape, ownership
        self._layout, self.form = layout, layout.form if layout else Form.MATRIX
        # The value in thinc's own types that these rows came from, if they did.
        self.original: object = None

    @classmethod
    def of(cls, device: Device, rows: Array, layout: Layout | None = None) -> "Batch":
        """For a matrix that a fused step has just made."""
        return cls(device, rows, rows.shape, layout)

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            raise TypeError("a plain matrix has no sequences")
        return self._layout

    @property
    def layout_if_any(self) -> Layout | None:
        return self._layout

    @property
    def lengths(self) -> numpy.ndarray:
        return self.layout.lengths.on_host

    @property
    def matrix(self) -> Array:
        """All the rows. If they are somebody else's, this is their memory, however it is laid out."""
        source = self._source
        if isinstance(source, list):
            source = self._source = flatten(self.device, source)
        elif callable(source):
            source = self._source = source(0, self.n_rows)
        return source

    @property
    def rows(self) -> Array:
        """All the rows, as kernels take them."""
        return self.device.dense(self.matrix)

    def read(self, start: int, stop: int) -> Array:
        """Some of the rows, which are contiguous but need not be aligned."""
        if stop - start == self.n_rows:
            return self.rows
        if callable(self._source):
            return self._source(start, stop)
        rows = self.matrix[start:stop]
        return rows if self.device.is_contiguous(rows) else self.device.dense(rows)

    def viewed(self, layout: Layout | None) -> "Batch":
        """The same rows in another layout, for where thinc makes a view."""
        source = self.matrix if isinstance(self._source, list) else self._source
        return Batch(self.device, source, self.shape, layout, self.ownership)

    def copied(self, layout: Layout | None, is_kept: bool) -> "Batch":
        """The same rows in another layout, for where thinc makes a copy. We put that off, mostly for good.

        `is_kept` says that a backward pass may read them later.
        """
        if is_kept and self.ownership is Ownership.SHARED:
            return Batch.of(self.device, self.device.copy(self.matrix), layout)
        batch = self.viewed(layout)
        if batch.ownership is not Ownership.OURS:
            batch.ownership = Ownership.BORROWED
        return batch
