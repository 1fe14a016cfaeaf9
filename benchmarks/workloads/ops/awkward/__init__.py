"""Every op and fused layer on shapes that it was not tuned for, beside stock."""

import zlib

from thinc.api import CupyOps, NumpyOps, Ops, get_current_ops

from ....workload import Call, Context
from . import array_cases, layer_cases, sequence_cases
from .comparing import difference
from .records import Case, Data, Work

CASES = [*array_cases.CASES, *sequence_cases.CASES, *layer_cases.CASES]

# The plugin's side is built first in the same process, and notes the cases in which stock has failed.
_stock_fails: set[tuple[str, str]] = set()


def _build(case: Case, context: Context, ops: Ops, is_plugin: bool, plain: str | None = None) -> Work:
    seed = zlib.crc32(f"{case.op}/{case.kind}".encode())
    return case.build(Data(ops, seed, is_plugin, context.dry_run, plain))


def _result(work: Work) -> object:
    return (work.check or work.call)()


def _is_refused(work: Work) -> bool:
    """Stock refuses many of these inputs, each in its own way."""
    try:
        work.call()
    except Exception:
        return True
    return False


def _is_stock_right(case: Case, context: Context, ours: object) -> bool:
    """Raises if the plugin is the one that is wrong."""
    ops = CupyOps() if context.on_card else NumpyOps()
    try:
        stock = _result(_build(case, context, ops, is_plugin=False))
    except Exception:
        return False
    if stock is None or not difference(ops.xp, ours, stock, case.is_layer):
        return stock is not None
    # Stock's faults are in strides and long sums, so its result on plain copies says who is wrong.
    plain = _build(case, context, ops, is_plugin=False, plain="float32" if case.is_layer else "float64")
    if found := difference(ops.xp, ours, _result(plain), case.is_layer):
        raise ValueError(f"not stock's result: {found}")
    return False


def prepare(case: Case, context: Context) -> tuple[Call | None, int]:
    """This side's call, if it has one that gives the right result. The bytes moved are not counted."""
    is_plugin, key = context.side.is_plugin, (case.op, case.kind)
    if not is_plugin and (case.stock_fault or key in _stock_fails):
        return None, 0
    work = _build(case, context, get_current_ops(), is_plugin)
    if is_plugin and not case.stock_fault and not _is_stock_right(case, context, _result(work)):
        _stock_fails.add(key)
    if not is_plugin and _is_refused(work):
        return None, 0
    return work.call, 0
