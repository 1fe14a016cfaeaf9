"""Says where the rows of a batch's sequences lie, for kernels that go through them in order of time."""

from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array, Integers
from ...device.base import Device
from .checks import on_host
from .sequences import check_host_lengths


class Schedule(NamedTuple):
    """Sequences from the longest to the shortest. A row's index is its sequence's offset plus its time's."""

    table: Array  # the lengths, the sequences' offsets and the times' offsets, for kernels/schedule.cuh
    lengths: numpy.ndarray
    n_rows: int

    @property
    def n_sequences(self) -> int:
        return len(self.lengths)

    @property
    def n_steps(self) -> int:
        return int(self.lengths[0]) if len(self.lengths) else 0

    @property
    def size_at_t(self) -> numpy.ndarray:
        """How many sequences are still running at each step."""
        return _counts_above(self.lengths)


def _counts_above(descending: numpy.ndarray) -> numpy.ndarray:
    """How many values exceed 0, 1, 2 and so on. This turns lengths into `size_at_t`, and back again."""
    return len(descending) - numpy.bincount(descending).cumsum()[:-1]


def longest_first(lengths: numpy.ndarray) -> numpy.ndarray:
    """The order of a `Padded`. As in thinc, the later of two equals comes first."""
    return lengths.argsort(kind="stable")[::-1]


def schedule_end_to_end(device: Device, lengths: numpy.ndarray) -> Schedule:
    """For sequences that follow one another, as in a `Ragged`. Unchecked, and there must be at least one."""
    order, offsets = longest_first(lengths), offsets_of(lengths)
    descending = lengths[order]
    table = numpy.concatenate([descending, offsets[order], numpy.arange(descending[0])])
    return Schedule(device.upload(table), descending, int(offsets[-1]))


def schedule_packed(device: Device, name: str, size_at_t: Integers, n_rows: int | None = None) -> Schedule:
    """For all the rows of time 0, then those of time 1, and so on. Waits if `size_at_t` is on the device."""
    sizes = check_host_lengths(on_host(device, size_at_t), n_rows)
    if (sizes[1:] > sizes[:-1]).any():
        raise ValueError(f"{name} must never grow from one step to the next, got {sizes}")
    lengths, offsets = _counts_above(sizes), offsets_of(sizes)
    table = numpy.concatenate([lengths, numpy.arange(len(lengths)), offsets])
    return Schedule(device.upload(table), lengths, int(offsets[-1]))
