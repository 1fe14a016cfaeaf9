"""Chooses how teams of threads take the slices of kernels/slices.cuh, and launches such kernels."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy

from ...device.array_types import Array, Shape
from ...device.base import Argument, Device
from ...device.source import Kernel, c_type
from .checks import I64
from .grid import WARP, ceil_div, pack_size
from .sequences import Sequences
from .streaming import PARTIAL_BYTES, THREADS, WHOLE_SLICES, Extent, plan_streaming, power_of_two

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
# Streamed slices count columns in 32 bits, which divides several times faster, unless rows are this wide.
_WIDE_ROW = 2**31

# The longest run and the team of each held kernel, for runs read in packs and for those read value by value.
# Each is a stop to compile, so runs of up to 512 values have only eight between them.
_PACKED_SIZES = ((32, 4), (128, 8), (256, 16), (512, 32), (1024, 64), (2048, 128), (4096, 256), (8192, 512))
_UNPACKED_SIZES = ((8, 1), (32, 4), (128, 16), (512, 32), (1024, 128), (2048, 256), (4096, 512))
ALWAYS_HELD = _UNPACKED_SIZES[-1][0]


class Slicing(NamedTuple):
    """An array seen as (rows, per_row, run), its rows in sequences."""

    n_sequences: int
    length: int  # of the longest sequence
    per_row: int
    run: int
    offsets: Array | None = None
    ragged_rows: int = 0  # of all sequences, if there are offsets

    @classmethod
    def ragged(cls, sequences: Sequences, per_row: int, run: int) -> "Slicing":
        return cls(sequences.n, sequences.longest, per_row, run, sequences.offsets, sequences.rows)

    @property
    def rows(self) -> int:
        return self.n_sequences * self.length if self.offsets is None else self.ragged_rows


class Teamwork(NamedTuple):
    """How a team of threads holds one slice in registers."""

    slice_class: str
    team: int


@lru_cache(maxsize=1024)
def held_teamwork(run: int, V: int, values_per_thread: int = _VALUES_PER_THREAD) -> Teamwork | None:
    """The closest fit, for a run that a model fixes. None if the run does not fit a team's registers."""
    packs = run // V
    most = min(values_per_thread // V, 8)
    team = power_of_two(max(ceil_div(packs, most), min(packs, _MIN_TEAM)))
    return Teamwork(f"Held<{team}, {ceil_div(packs, team)}, {V}>", team) if team <= _MAX_TEAM else None


@lru_cache(maxsize=1024)
def _standard_teamwork(run: int, V: int) -> Teamwork | None:
    for longest, team in _PACKED_SIZES if V > 1 else _UNPACKED_SIZES:
        if run <= longest:
            return Teamwork(f"Held<{team}, {longest // (team * V)}, {V}>", team)
    return None


def teamwork_for(slicing: Slicing, X: Array | numpy.dtype) -> Teamwork | None:
    """One of a few standard shapes, for runs that vary from call to call. None if they must be streamed."""
    if slicing.length != 1 or slicing.offsets is not None:
        return None
    return _standard_teamwork(slicing.run, pack_size(slicing.run, X))


def resident_teams(device: Device, slicing: Slicing, teamwork: Teamwork) -> int:
    """For kernels with `ColumnTerms`: enough teams to fill the card, each staying with its columns."""
    rows = ceil_div(device.multiprocessors * _RESIDENT_THREADS // teamwork.team, slicing.per_row)
    return slicing.per_row * min(rows, slicing.n_sequences)


# A kernel, its grid and block, and the arguments that follow its own.
HeldLaunch = tuple[Kernel, Shape, Shape, tuple[int, ...]]


def held_launch(kernel: Kernel, slicing: Slicing, teamwork: Teamwork, n_teams: int = 0) -> HeldLaunch:
    """`kernel` leaves out its first template argument, the slice class."""
    n_sequences, _, per_row, run, _, _ = slicing
    slice_class, team = teamwork
    n_slices, threads = n_sequences * per_row, team if team > WARP else _SHARED_BLOCK
    n_teams = n_teams or min(n_slices, _MAX_TEAMS)
    kernel, grid = (kernel[0], kernel[1], slice_class, *kernel[2:]), (-(-n_teams * team // threads),)
    return kernel, grid, (threads,), (0, 1, per_row, run, n_slices, n_teams, 0, 0, 0, 0)


def launch_slices(
    device: Device,
    kernel: Kernel,
    slicing: Slicing,
    teamwork: Teamwork,
    *arguments: Argument,
    n_teams: int = 0,
) -> None:
    kernel, grid, block, slices = held_launch(kernel, slicing, teamwork, n_teams)
    device.launch(kernel, grid, block, *arguments, *slices)


@lru_cache(maxsize=64)
def _streamed_class(dtype: numpy.dtype, V: int, has_wide_rows: bool) -> str:
    return f"Streamed<{c_type(dtype)}, {V}, {'i64' if has_wide_rows else 'u32'}>"


def stream_slices(
    device: Device, kernel: Kernel, slicing: Slicing, X: Array, n_reductions: int, *arguments: Argument
) -> None:
    """For any slices of arrays like X. `n_reductions` is how many times the kernel reduces a slice."""
    n_sequences, length, per_row, run, offsets, _ = slicing
    n_slices, V = n_sequences * per_row, pack_size(run, X)
    if n_slices == 0:
        return
    packs = run // V
    extent = Extent(n_sequences, per_row, packs, length * packs, slicing.rows * packs)
    piece, for_short, for_long = plan_streaming(extent, device.multiprocessors * _RESIDENT_THREADS)
    kernel = (kernel[0], kernel[1], _streamed_class(X.dtype, V, per_row * run >= _WIDE_ROW), *kernel[2:])
    arguments = *arguments, offsets, length, per_row, run, n_slices
    if for_short:
        n_teams, team_bits, n_blocks = for_short
        device.launch(kernel, (n_blocks,), (THREADS,), *arguments, n_teams, team_bits, piece, WHOLE_SLICES, 0)
    if for_long:
        n_teams, team_bits, n_blocks = for_long
        partials = device.empty(n_reductions * n_teams * PARTIAL_BYTES // 8, I64) if n_reductions else None
        for stage in range(n_reductions + 1):
            device.launch(
                kernel, (n_blocks,), (THREADS,), *arguments, n_teams, team_bits, piece, stage, partials
            )


def hold_or_stream(
    device: Device, kernel: Kernel, slicing: Slicing, X: Array, n_reductions: int, *arguments: Argument
) -> None:
    """For a kernel that is written for both classes of slice."""
    if teamwork := teamwork_for(slicing, X):
        launch_slices(device, kernel, slicing, teamwork, *arguments)
    else:
        stream_slices(device, kernel, slicing, X, n_reductions, *arguments)


def split_at(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
