"""Plans the launches of a kernel whose slices are streamed, as kernels/streamed.cuh describes."""

import math
from functools import lru_cache
from typing import NamedTuple

from .grid import WARP, ceil_div

# THREADS, WHOLE_SLICES and PARTIAL_BYTES in kernels/streamed.cuh.
THREADS = 256
WHOLE_SLICES = -1
PARTIAL_BYTES = 32

# With this many packs, a thread spends less on finding its place and on reducing than on its values.
_USUAL_PACKS = 16
# A thread asks for this many packs at once, so a smaller share would be no quicker.
_FEWEST_PACKS = 4
# A thread with more packs than this takes longer than the extra launches that would share them out.
_MOST_PACKS = 64
# This many adjacent threads fill a memory sector even with lone float32 values.
_SECTOR_THREADS = 8


class Extent(NamedTuple):
    """The slices to be shared out. Sizes are in packs."""

    n_sequences: int
    per_row: int
    run: int
    longest: int
    total: int  # of one slice from each sequence


class Teams(NamedTuple):
    """The teams of one launch."""

    n_teams: int
    team_bits: int
    n_blocks: int


class StreamingPlan(NamedTuple):
    piece: int  # Slices of more packs than this are long.
    for_short: Teams | None
    for_long: Teams | None


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


@lru_cache(maxsize=1024)
def plan_streaming(extent: Extent, threads_to_fill_card: int) -> StreamingPlan:
    n_sequences, per_row, run, longest, total = extent
    n_slices = n_sequences * per_row
    to_fill_card = min(ceil_div(threads_to_fill_card, n_slices), ceil_div(longest, _FEWEST_PACKS))
    for_mean_size = ceil_div(total, n_sequences * _USUAL_PACKS)
    team = _team_size(extent, max(to_fill_card, for_mean_size, min(run, _SECTOR_THREADS)))
    if longest <= team * _MOST_PACKS:
        return StreamingPlan(longest, _teams(extent, n_slices, team), None)

    # Each piece merges the partial results of all, so they must be few beside a piece's own packs.
    piece = max(team * _USUAL_PACKS, 2 * math.isqrt(longest))
    long_team = _team_size(extent, max(team, piece // _USUAL_PACKS))
    for_long = _teams(extent, ceil_div(total, piece) * per_row, long_team)
    if total == n_sequences * longest:
        return StreamingPlan(piece, None, for_long)
    short_team = _team_size(extent, max(team, piece // _MOST_PACKS))
    return StreamingPlan(piece, _teams(extent, n_slices, short_team), for_long)


def _slices_abreast(extent: Extent) -> int:
    """How many adjacent slices a warp takes, so that it reads along a row and not down the columns."""
    if extent.longest <= extent.run:
        return 1
    return min(power_of_two(extent.per_row), max(WARP // power_of_two(extent.run), 1))


def _team_size(extent: Extent, wanted: int) -> int:
    return min(power_of_two(wanted), THREADS // _slices_abreast(extent))


def _teams(extent: Extent, n_teams: int, size: int) -> Teams:
    """From its lowest bits up, a thread's number counts along a run, across slices, and down the rows."""
    along = min(size, power_of_two(extent.run))
    down_bits = (size - along) * _slices_abreast(extent)
    return Teams(n_teams, (along - 1) | down_bits, ceil_div(n_teams * size, THREADS))
