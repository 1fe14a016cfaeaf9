"""Chooses how teams of threads take the slices of kernels/slices.cuh, and launches such kernels."""

import math
from functools import lru_cache
from typing import NamedTuple

from ...device.arrays import Array
from ...device.base import Argument, Device
from ...device.source import Kernel
from .grid import WARP, ceil_div, pack_size
from .sequences import Sequences

# A backward pass holds five arrays of this many values in registers.
_VALUES_PER_THREAD = 16
# Fewer threads than this to a row would use half a cache line per load.
_MIN_TEAM = 4
# Larger blocks leave a thread too few registers.
_MAX_TEAM = 512
# Teams of up to a warp share a block of this size. THREADS in kernels/slices.cuh.
_SHARED_BLOCK = 128
# As many threads as a multiprocessor runs at once when each uses 128 registers.
_RESIDENT_THREADS = 512
_MAX_TEAMS = 2**30


class Slicing(NamedTuple):
    """An array seen as (rows, per_row, run), its rows in sequences."""

    n_sequences: int
    length: int  # of the longest sequence
    per_row: int
    run: int
    offsets: Array | None = None

    @classmethod
    def ragged(cls, sequences: Sequences, per_row: int, run: int) -> "Slicing":
        return cls(sequences.n, sequences.longest, per_row, run, sequences.offsets)


class Teamwork(NamedTuple):
    """How a team of threads takes one slice."""

    slice_class: str
    team: int
    is_held: bool


@lru_cache(maxsize=1024)
def held_teamwork(run: int, V: int, values_per_thread: int = _VALUES_PER_THREAD) -> Teamwork | None:
    """None if the run does not fit a team's registers."""
    packs = run // V
    most = min(values_per_thread // V, 8)
    team = _power_of_two(max(ceil_div(packs, most), min(packs, _MIN_TEAM)))
    return Teamwork(f"Held<{team}, {ceil_div(packs, team)}, {V}>", team, True) if team <= _MAX_TEAM else None


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def teamwork_for(slicing: Slicing, X: Array, may_hold: bool = True) -> Teamwork:
    if may_hold and slicing.length == 1 and slicing.offsets is None:
        teamwork = held_teamwork(slicing.run, pack_size(slicing.run, X))
        if teamwork:
            return teamwork
    size = slicing.length * slicing.run
    team = 32 if size <= 2048 else 256 if size <= 65536 else 1024
    return Teamwork(f"Streamed<{team}>", team, False)


def resident_teams(device: Device, slicing: Slicing, teamwork: Teamwork) -> int:
    """For kernels with `ColumnTerms`: enough teams to fill the card, each staying with its columns."""
    rows = ceil_div(device.multiprocessors * _RESIDENT_THREADS // teamwork.team, slicing.per_row)
    return slicing.per_row * min(rows, slicing.n_sequences)


def launch_slices(
    device: Device,
    kernel: Kernel,
    slicing: Slicing,
    teamwork: Teamwork,
    *arguments: Argument,
    n_teams: int = 0,
) -> None:
    """`kernel` leaves out its first template argument, the slice class."""
    n_sequences, length, per_row, run, offsets = slicing
    slice_class, team, _ = teamwork
    n_slices, threads = n_sequences * per_row, team if team > WARP else _SHARED_BLOCK
    n_teams = n_teams or min(n_slices, _MAX_TEAMS)
    kernel, grid = (kernel[0], kernel[1], slice_class, *kernel[2:]), (-(-n_teams * team // threads),)
    device.launch(kernel, grid, (threads,), *arguments, offsets, length, per_row, run, n_slices, n_teams)


def split_at(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
