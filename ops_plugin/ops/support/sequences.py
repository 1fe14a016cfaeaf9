"""Checks the lengths of sequences, and turns them into offsets on the device."""

from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array, Integers, Shape
from ...device.base import Device
from ...device.report import Report
from .checks import I32, I64, host_integers, integers, on_host
from .grid import ceil_div, flat_launch

_SCAN_THREADS = 512
# Up to this many lengths, each block re-reads those before its own, so the blocks are few.
MAX_REREAD_LENGTHS, _MAX_REREADING_BLOCKS = 32768, 32
# Past it, a launch of its own sums up each block's lengths. This many blocks fill the largest card.
_MAX_SCAN_BLOCKS = 512
# The fields of `Summary` in kernels/sequences.cu.
_SUMMARY_WORDS = 3
# TOO_LONG in kernels/sequences.cuh.
TOO_LONG = 2**40
# TILE_THREADS in kernels/tiles.cuh.
_TILE_THREADS = 128


class Sequences(NamedTuple):
    offsets: Array | None  # int64, n + 1 of them; None for one sequence
    n: int
    rows: int
    longest: int


def one_sequence(rows: int) -> Sequences:
    return Sequences(None, 1, rows, rows)


def upload_lengths(device: Device, lengths: numpy.ndarray) -> Sequences:
    """Unchecked, for lengths known to be sound."""
    offsets = offsets_of(lengths)
    return Sequences(device.upload(offsets), len(lengths), int(offsets[-1]), int(lengths.max(initial=0)))


def _scan(device: Device, lengths: Array, report: Report) -> Array:
    """The offsets. The report gets the lengths' range and total."""
    n = len(lengths)
    rereads = n <= MAX_REREAD_LENGTHS
    max_blocks = _MAX_REREADING_BLOCKS if rereads else _MAX_SCAN_BLOCKS
    span = _SCAN_THREADS * max(1, ceil_div(n, _SCAN_THREADS * max_blocks))
    n_spans, block = ceil_div(n, span), (_SCAN_THREADS,)
    offsets, spans = device.empty(n + 1, I64), None
    if not rereads:
        spans = device.empty(n_spans * _SUMMARY_WORDS, I64)
        kernel = ("sequences", "summarize_spans", lengths.dtype, _SCAN_THREADS)
        device.launch(kernel, (n_spans,), block, spans, lengths, n, span)
    kernel = ("sequences", "scan_lengths", lengths.dtype, _SCAN_THREADS)
    device.launch(kernel, (n_spans + 1,), block, offsets, report.address, lengths, spans, n, span)
    return offsets


def check_lengths(
    device: Device,
    lengths: Integers,
    rows: int | None = None,
    *,
    allow_empty: bool = True,
    report: Report | None = None,
) -> Sequences:
    """Waits once if the lengths are on the device, and not at all if they are on the host."""
    if not isinstance(lengths, device.array_type):
        return upload_lengths(device, check_host_lengths(lengths, rows, allow_empty=allow_empty))
    lengths = integers(device, "lengths", lengths, 1)
    report = report or device.report()
    offsets = _scan(device, lengths, report)
    found = report.read()
    _judge(found.shortest, found.longest, found.total, rows, allow_empty)
    return Sequences(offsets, len(lengths), found.total, found.longest)


def check_host_lengths(
    lengths: Integers, rows: int | None = None, *, allow_empty: bool = True
) -> numpy.ndarray:
    lengths = host_integers("lengths", lengths, 1)
    _judge(int(lengths.min(initial=1)), int(lengths.max(initial=0)), int(lengths.sum()), rows, allow_empty)
    return lengths.astype(I64, copy=False)


def listed_lengths(device: Device, lengths: Integers) -> list[int]:
    """For ops that make a view for each length. Beside that work, plain Python's checks cost nothing."""
    if type(lengths) is list:
        for length in lengths:
            if type(length) is not int or length < 0:
                break
        else:
            return lengths
    lengths = host_integers("lengths", on_host(device, lengths), 1).tolist()
    if lengths:
        _judge_shortest(min(lengths), allow_empty=True)
    return lengths


def _judge_shortest(shortest: int, allow_empty: bool) -> None:
    if shortest < (0 if allow_empty else 1):
        raise ValueError(f"all sequence lengths must be {'>=' if allow_empty else '>'} 0, got {shortest}")


def _judge(shortest: int, longest: int, total: int, rows: int | None, allow_empty: bool) -> None:
    _judge_shortest(shortest, allow_empty)
    if longest >= TOO_LONG or longest > total:
        raise IndexError(f"lengths must sum up to the number of rows, but one of them is {longest}")
    if rows is not None and total != rows:
        raise IndexError(f"lengths must sum up to the number of rows, {rows}, but they sum to {total}")


def tile_launch(rows: int, packs_per_row: int, packs: int) -> tuple[int, tuple[Shape, Shape]]:
    """For kernels/tiles.cuh: the packs for each thread, which are fewer in narrow rows, and the launch."""
    if packs_per_row < packs:
        packs = 1
    return packs, ((ceil_div(rows * packs_per_row, _TILE_THREADS * packs),), (_TILE_THREADS,))


def find_owners(device: Device, sequences: Sequences) -> Array:
    """The sequence of each row."""
    owners = device.empty(sequences.rows, I32)
    launch = flat_launch(sequences.rows)
    device.launch(
        ("sequences", "find_owners"), *launch, owners, sequences.offsets, sequences.n, sequences.rows
    )
    return owners
