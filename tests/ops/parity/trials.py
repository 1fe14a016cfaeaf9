"""The checks that each op gets. A check is a few trials, each of which has a label and fails by raising.

Bad input is left out. thinc promises nothing for it, and a backend that trusts a wrong length may take all of
the machine's memory.
"""

from functools import partial

from .. import cases, off_table
from ..case import BFLOAT16, arrays_in, is_float
from ..checks import check, check_inplace, check_nonfinite, check_peer
from ..layouts import LAYOUTS

CASES = {case.name: case for case in (*cases.CASES, *off_table.CASES)}


def _at_sizes(case, sizes, dtype=None):
    for size in sizes:
        label = " ".join(f"{name}={value}" for name, value in size.items())
        yield label, lambda ops, size=size: check(ops, case, case.args(dtype, size))


def reference(case):
    return _at_sizes(case, case.sizes)


def numpy_ops(case):
    if "NumpyOps" in case.peers:
        yield "", lambda ops: check_peer(ops, case, "NumpyOps")


def dtypes(case):
    # bfloat16 is none of thinc's dtypes.
    for dtype in case.dtypes[1:]:
        if dtype != BFLOAT16.name:
            yield dtype, partial(check, case=case, args=case.args(dtype))


def edges(case):
    dtype = case.dtypes[0]
    for label, make in case.edges.items():
        yield label, partial(check, case=case, args=make(dtype))
    if any(map(is_float, arrays_in(case.args()))):
        yield "NaN and infinities", partial(check_nonfinite, case=case, dtype=dtype)


def inplace(case):
    if case.inplace:
        yield "", partial(check_inplace, case=case, args=case.args())


def empty(case):
    return _at_sizes(case, case.empty)


def views(case):
    if arrays_in(args := case.args()):
        for layout in LAYOUTS:
            if layout != "contiguous":
                yield layout, partial(check, case=case, args=args, layout=layout)


def sizes(case):
    return _at_sizes(case, case.sweep)


# All ops get one check before any gets the next, so a run that is cut short has the most telling ones.
CHECKS = {
    "reference": reference,
    "NumpyOps": numpy_ops,
    "edges": edges,
    "inplace": inplace,
    "empty": empty,
    "dtypes": dtypes,
    "views": views,
    "sizes": sizes,
}
