"""The table of single ops and layers: the usual sizes under "ops/", and awkward ones under "shapes/"."""

import re
from collections.abc import Callable
from functools import partial

from ...workload import MICRO, Call, Context, Timed, Workload
from . import awkward, usual


def _build(prepare: Callable[[Context], tuple[Call | None, int]], context: Context) -> Timed | None:
    call, moved_bytes = prepare(context)
    if call is None:
        return None
    if not context.dry_run:
        call()
    return Timed([call], MICRO, moved_bytes=moved_bytes)


def _workload(
    name: str, prepare: Callable[[Context], tuple[Call | None, int]], **options: object
) -> Workload:
    return Workload(name, "µs", partial(_build, prepare), process="shared", **options)


def _slug(family: str) -> str:
    return re.sub(r"\W+", "-", family.lower().replace("'", ""))


_SIDES = "ours", "stock", "torch"
WORKLOADS = [
    *(
        _workload(
            f"ops/{family}/{case.op}/{case.size.name}",
            partial(usual.prepare, case),
            sides=_SIDES,
            busy_sides=_SIDES if case.size.is_profiled else (),
        )
        for family, cases in usual.FAMILIES.items()
        for case in cases
    ),
    *(
        _workload(f"shapes/{_slug(case.family)}/{case.op}/{case.kind}", partial(awkward.prepare, case))
        for case in awkward.CASES
    ),
]
