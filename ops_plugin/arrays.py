"""Lengths, offsets and ranges of sequences that lie end to end in one array on the host."""

from collections.abc import Sequence, Sized

import numpy


def lengths_of(items: Sequence[Sized]) -> numpy.ndarray:
    return numpy.fromiter(map(len, items), numpy.int64, len(items))


def offsets_of(lengths: numpy.ndarray | Sequence[int]) -> numpy.ndarray:
    """Where each sequence starts, and where the last one ends."""
    offsets = numpy.zeros(len(lengths) + 1, numpy.int64)
    numpy.add.accumulate(lengths, dtype=numpy.int64, out=offsets[1:])
    return offsets


def count_true(is_true: numpy.ndarray, offsets: numpy.ndarray) -> numpy.ndarray:
    """How many of each sequence's items are true. Unlike `add.reduceat`, it gives 0 for an empty one."""
    return numpy.diff(offsets_of(is_true)[offsets])


def ranges(starts: numpy.ndarray, lengths: numpy.ndarray) -> numpy.ndarray:
    """The numbers from each start on, as many as its length, end to end."""
    offsets = offsets_of(lengths)
    return numpy.arange(offsets[-1]) + numpy.repeat(starts - offsets[:-1], lengths)


def split_on_host(rows: numpy.ndarray, lengths: numpy.ndarray) -> list[numpy.ndarray]:
    if len(lengths) == 1:
        return [rows]
    ends = lengths.cumsum().tolist()
    return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]
