"""Everything that launches kernels, on small shapes.

The kernel coverage test, the NVRTC test and the `sanitizer` selection all read `LAUNCHERS`. To cover a kernel
that no op in the table launches, add a function that takes the ops, launches it and checks the result.
"""

import functools

from fusion import launchers as fused

from . import decoding, exploring, integers, lstm, off_table, philox, products, scattering, sequence_splits
from .case import cast, is_float
from .cases import CASES
from .checks import check, check_inplace, check_refused


def tour(case, ops):
    for size in case.sizes:
        check(ops, case, case.args(size=size))
    for dtype in case.dtypes:
        check(ops, case, case.args(dtype))
    args = case.args()
    for layout in ("unaligned", "reversed"):
        check(ops, case, args, layout)
    if case.inplace:
        check_inplace(ops, case, args, "inner_columns")
    floats = [name for name, value in args.items() if is_float(value)]
    if len(floats) > 1:
        check(ops, case, {**args, floats[0]: cast(args[floats[0]], "float64")})
    for bad in case.bad:
        check_refused(ops, case, bad)


LAUNCHERS = {case.name: functools.partial(tour, case) for case in (*CASES, *off_table.CASES)}
LAUNCHERS |= {"lstm": lstm.check_both_ways, "get_dropout_mask": philox.check_mask}
LAUNCHERS |= {"list2padded": off_table.check_list2padded, "update_averages": off_table.check_update_averages}
LAUNCHERS |= sequence_splits.LAUNCHERS
LAUNCHERS |= {"small_products": products.check_small_products}
LAUNCHERS |= {"integer_trace": integers.check_trace, "integer_threshold": integers.check_threshold}
LAUNCHERS |= {"integer_scatter_add": integers.check_scatter_add}
LAUNCHERS |= scattering.LAUNCHERS
LAUNCHERS |= fused.LAUNCHERS | decoding.LAUNCHERS | exploring.LAUNCHERS


@functools.cache
def launched_kernels():
    """The ids of the kernels that `LAUNCHERS` reach on the emulator."""
    from ops_plugin.emulator_ops import EmulatorOps

    ops = EmulatorOps()
    ops._device.launched.clear()
    for launcher in LAUNCHERS.values():
        launcher(ops)
    return sorted(ops._device.launched, key=lambda kernel: (kernel.family, kernel.expression))
