"""The ways to add rows to a table, each of which gives the same bits every time, and the choice among them.

Each takes arrays that are not empty, and computes table[ids[i]] += values[i // ids_each]. With a
report, negative ids count from the end, and an id out of range is reported and leaves the table unchanged.
Without one, the ids must be below the table's length, and negative ones are skipped.
"""

from functools import lru_cache

from ..device.array_types import Array, Shape
from ..device.base import Device
from ..device.report import Report
from .support.checks import F32, I32, I64, bits_of, wide
from .support.elementwise import write_back
from .support.grid import WARP, ceil_div, flat_launch, matrix_launch, pack_size
from .support.views import as_matrices

# THREADS and CAPACITY in kernels/scatter_owned.cu, and IN_FLIGHT of its `sum_runs`.
_THREADS, _CAPACITY, _IN_FLIGHT = 512, 4096, 4
# Up to this many ids take one launch: even if they all name one row, its owner has room for them.
_MOST_UNMERGED_IDS = _CAPACITY
# More ids are added in up to this many portions. Merging takes a row of memory for each id of a portion.
_MOST_PORTIONS = 8
# Every owner reads every id, which from here on takes longer than a sort.
_MOST_OWNED_IDS = 2**18
# From this many values on, the time of a sort is small beside that of reading them once more.
_MOST_UNSORTED_VALUES = 2**24
# Narrower rows take less time to add than their ids take to sort.
_NARROW = 8
# Fixed point takes four launches, which owners beat on fewer ids. More would leave a term too few bits.
_FIXED_POINT_IDS = range(2**16, 2**28)
# It clears and reads two words for each value of the table, so the table must not dwarf the terms.
_MOST_CELLS_PER_TERM = 4
# MOST_TALLIED and RESIDENT_BLOCKS in kernels/scatter_fixed.cu, whose THREADS and IN_FLIGHT are as above.
_MOST_TALLIED, _RESIDENT_BLOCKS = 6000, 2
# A block's own tallies pay once it has this many terms for each value of the table.
_TERMS_PER_TALLY = 4
# After a sort, each launch shortens the list of terms by a factor of its cube root.
_LEVELS = 3


@lru_cache(maxsize=1024)
def _owner_grid(multiprocessors: int, n: int, packs_per_row: int) -> tuple[Shape, int]:
    """The grid, and the threads across a row. Columns are shared out first, since no ids can skew them."""
    teams = min(_THREADS // WARP, ceil_div(n, _IN_FLIGHT))
    passes = ceil_div(packs_per_row, _THREADS // teams)
    column_blocks = min(passes, multiprocessors)
    owners = min(multiprocessors // column_blocks, ceil_div(n, teams))
    # Half-full lists leave room for an uneven share.
    return (max(owners, ceil_div(2 * n, _CAPACITY)), column_blocks), ceil_div(packs_per_row, passes)


def _portion(n: int, ids_each: int) -> int:
    """The ids that are added at a time. Those of one row of values stay together."""
    n_rows = max(_MOST_UNMERGED_IDS // ids_each, ceil_div(n // ids_each, _MOST_PORTIONS))
    return min(n, n_rows * ids_each)


def _add_by_owners(
    device: Device, table: Array, values: Array, ids: Array, ids_each: int, report: Report | None
) -> None:
    n, table_rows, address = ids.size, len(table), report.address if report else 0
    width = table.size // table_rows
    # Packs of eight 16-bit values would not fit in the registers once widened.
    V, steps = min(pack_size(width, table), 4), (width * table.itemsize, table.itemsize)
    if not device.is_dense(table):
        V, steps = 1, (table.strides[0], table.strides[-1])
    # A stray id must leave the table unchanged, so ids that are yet to be checked cannot go in portions.
    portion = n if report else _portion(n, ids_each)
    grid, across = _owner_grid(device.multiprocessors, portion, width // V)
    sizes, target = (table_rows, width, across), (device.address(table), *steps)
    if must_merge := portion > _MOST_UNMERGED_IDS:
        sums, rows = device.empty((portion, width), wide(values.dtype)), device.empty(portion, I32)
    for first in range(0, n, portion):
        at_values = device.address(values) + first // ids_each * width * values.itemsize
        count = min(portion, n - first)
        terms = address, at_values, device.address(ids) + first * ids.itemsize, count, ids_each
        dtypes = values.dtype, V, ids.dtype
        if must_merge:
            merging, tile = ("scatter_owned", "merge_repeats", *dtypes), ceil_div(count, grid[0])
            device.launch(merging, grid, (_THREADS,), sums, rows, *terms, *sizes, tile)
            terms = 0, device.address(sums), device.address(rows), count, 1
            dtypes = sums.dtype, V, rows.dtype
        adding = "scatter_owned", "add_owned", table.dtype, *dtypes
        device.launch_numbers(adding, grid, (_THREADS,), target + terms + sizes)


def _add_in_fixed_point(
    device: Device, table: Array, values: Array, ids: Array, ids_each: int, report: Report | None
) -> None:
    n, width = ids.size, table.size // len(table)
    sums, blocks = device.zeros(2 * table.size + 1, "uint64"), ceil_div(n * width, _THREADS * _IN_FLIGHT)
    resident = min(blocks, device.multiprocessors * _RESIDENT_BLOCKS)
    tallies = table.size <= min(_MOST_TALLIED, n * width // (resident * _TERMS_PER_TALLY))
    arguments = sums, report.address if report else None, values, ids, n, ids_each, len(table), width
    launch = (resident if tallies else blocks,), (_THREADS,)
    for name in ("add_usual", "add_others"):
        device.launch(("scatter_fixed", name, ids.dtype, tallies), *launch, *arguments)
    sampled = values, n // ids_each * width, n
    device.launch(("scatter_fixed", "add_sums"), *flat_launch(table.size), table, sums, table.size, *sampled)


def _checked_rows(device: Device, ids: Array, table_rows: int, report: Report) -> Array | None:
    """The row that each id names, or None if an id is out of range."""
    keys = device.empty(ids.size, I32 if table_rows < 2**31 else I64)
    wrapping = ("tables", "wrap_ids", keys.dtype, ids.dtype)
    device.launch(wrapping, *flat_launch(ids.size), keys, report.address, ids, ids.size, table_rows)
    return None if report.may_be_written and report.read().has_bad_index else keys


def _add_by_sorting(
    device: Device, table: Array, values: Array, ids: Array, ids_each: int, report: Report | None
) -> None:
    n, width = ids.size, table.size // len(table)
    if (keys := _checked_rows(device, ids, len(table), report) if report else ids) is None:
        return
    order: Array | None = device.argsort(keys)
    V = pack_size(width, table)
    kernel = ("tables", "add_sorted", table.dtype, V, keys.dtype)
    span = int(n ** (1 / _LEVELS)) + 1
    for level in range(_LEVELS):
        tiles, is_last = ceil_div(n, span), level == _LEVELS - 1
        carries = None if is_last else device.empty((tiles, width), table.dtype)
        carry_keys = None if is_last else device.empty(tiles, keys.dtype)
        launch = matrix_launch(tiles, width // V)
        device.launch(
            kernel, *launch, table, carries, carry_keys, values, keys, order, n, span, ids_each, width
        )
        if carries is None or carry_keys is None:
            return
        values, keys, order, n, ids_each = carries, carry_keys, None, tiles, 1


def _suits_owners(table: Array, n: int, width: int) -> bool:
    is_short = n <= _MOST_UNMERGED_IDS or (n <= _MOST_OWNED_IDS and n * width <= _MOST_UNSORTED_VALUES)
    return is_short and len(table) < 2**31


def _suits_fixed_point(table: Array, n: int, width: int) -> bool:
    if n not in _FIXED_POINT_IDS or wide(table.dtype) != F32 or len(table) > _MOST_CELLS_PER_TERM * n:
        return False
    return width < _NARROW or (n > _MOST_OWNED_IDS and n * width <= _MOST_UNSORTED_VALUES)


def scatter(
    device: Device, table: Array, values: Array, ids: Array, ids_each: int, report: Report | None
) -> None:
    """The values and ids are dense. The table has the values' dtype, and any layout."""
    n, width = ids.size, table.size // len(table)
    if _suits_fixed_point(table, n, width):
        add, dtype = _add_in_fixed_point, F32
    elif not _suits_owners(table, n, width):
        add, dtype = _add_by_sorting, wide(table.dtype)
    elif device.is_dense(table) or (table.ndim <= 2 and as_matrices(device, table)):
        # Owners touch only the rows that are named, so a large table is neither copied nor cast.
        return _add_by_owners(device, table, values, ids, ids_each, report)
    else:
        add, dtype = _add_by_owners, table.dtype
    sums = device.cast(device.dense(table), dtype)
    add(device, sums, device.cast(values, dtype), ids, ids_each, report)
    write_back(device, table, sums)


def scatter_integers(device: Device, table: Array, values: Array, ids: Array, report: Report) -> None:
    """As `scatter`, for a table and values of any integer dtypes. Sums wrap around, as NumPy's do."""
    if (keys := _checked_rows(device, ids, len(table), report)) is None:
        return
    # Cards have no atomic addition for fewer than 32 bits.
    sums = device.cast(device.dense(table), table.dtype if table.itemsize >= 4 else I32)
    terms, n, width = device.cast(values, sums.dtype), ids.size, table.size // len(table)
    kernel = ("tables", "add_integers", bits_of(sums.dtype), keys.dtype)
    device.launch(kernel, *matrix_launch(n, width), *map(device.address, (sums, terms)), keys, n, width)
    write_back(device, table, sums)
