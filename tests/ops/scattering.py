"""Steers small arrays into each way of adding rows to a table."""

import functools
from unittest import mock

from ops_plugin.ops import scatter as ways

from .cases.embedding import scatter
from .checks import check

_FIXED_POINT = {"_FIXED_POINT_IDS": range(2**28), "_NARROW": 2**31, "_MOST_CELLS_PER_TERM": 2**31}
# The thresholds that send everything one way, and a kernel that shows that it went there.
WAYS = {
    "owners": ({"_MOST_UNMERGED_IDS": 4096}, "add_owned"),
    "merged": ({"_MOST_UNMERGED_IDS": 0}, "merge_repeats"),
    "fixed_point": ({**_FIXED_POINT, "_MOST_TALLIED": 0}, "add_usual<i32, false>"),
    "tallied": ({**_FIXED_POINT, "_TERMS_PER_TALLY": 2**-20}, "add_usual<i32, true>"),
    "sorted": ({"_MOST_UNMERGED_IDS": 0, "_MOST_OWNED_IDS": 0}, "add_sorted"),
}


def steered(way):
    return mock.patch.multiple(ways, **WAYS[way][0])


def check_way(way, ops):
    with steered(way):
        for size in scatter.sizes:
            check(ops, scatter, scatter.args(size=size))


LAUNCHERS = {f"scatter_{way}": functools.partial(check_way, way) for way in WAYS}
