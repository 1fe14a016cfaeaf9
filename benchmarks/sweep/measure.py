"""What a worker process does: it checks, times and profiles cases, and keeps each failure to its row."""

import gc
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch
from thinc.api import fix_random_seed

import ops_plugin
from ops_plugin.device.source import identify

from ..ops.rigs import DryRig, GpuRig, Rig
from ..ops.timing import BUDGET_US, BusyTimes, Call, us_by_kernel, wall_clock
from ..results import Row, describe_error
from .comparing import difference
from .records import Case, Data, Work
from .suite import CASES, COMPILES

ROUNDS, ROUNDS_AFTER_A_MISS = 5, 51
MOST_POOL_BYTES = 2**30
# A row with this key comes from a process that must be replaced.
DEVICE_LOST = "device_lost"


@cache
def _rig(dry_run: bool) -> Rig:
    rig = DryRig() if dry_run else GpuRig()
    ops_plugin.activate("emulator" if dry_run else "gpu")
    fix_random_seed(0)
    # Collections then skip all that was imported, and are quick enough to make between cases.
    gc.freeze()
    return rig


def _build(case: Case, side: str, dry_run: bool, plain: str | None = None) -> Work:
    seed = zlib.crc32(case.name.encode())
    return case.build(Data(_rig(dry_run).ops[side], seed, side == "ours", dry_run, plain))


class _Trial:
    """One case's row, and the calls of the sides that have passed so far."""

    def __init__(self, case: Case, dry_run: bool) -> None:
        self.case, self.dry_run, self.rig = case, dry_run, _rig(dry_run)
        self.row: Row = {"name": case.name}
        self.calls: dict[str, Call] = {}
        self.first_wait_us: dict[str, float] = {}

    @contextmanager
    def recording(self, key: str, prefix: str = "") -> Iterator[None]:
        """Notes an exception in the row, and whether the device has survived it."""
        try:
            yield
        except Exception as error:
            self.row[key] = f"{prefix}{describe_error(error)}"[:200]
            try:
                self.rig.synchronize()
            except Exception:
                self.row[DEVICE_LOST] = True

    def first_result(self, work: Work, side: str) -> Any:
        self.rig.synchronize()
        result = (work.check or work.call)()
        start = time.perf_counter()
        self.rig.synchronize()
        self.first_wait_us[side] = (time.perf_counter() - start) * 1e6
        return result

    def check(self) -> None:
        """Runs each side once, which also compiles or loads its kernels."""
        works = {"ours": _build(self.case, "ours", self.dry_run)}
        ours = self.first_result(works["ours"], "ours")
        if self.case.stock_fault:
            self.row["stock"] = f"is not run: it {self.case.stock_fault}"
        else:
            with self.recording("stock", "raises "):
                works["stock"] = _build(self.case, "stock", self.dry_run)
                stock = self.first_result(works["stock"], "stock")
        if "stock" not in self.row:
            self._compare(ours, stock)
        for side, work in works.items():
            if side not in self.row and DEVICE_LOST not in self.row:
                if work.check:
                    work.call()
                self.calls[side] = work.call

    def _compare(self, ours: Any, stock: Any) -> None:
        xp, is_layer = self.rig.ops["ours"].xp, self.case.is_layer
        if stock is None:
            self.row["stock"] = "returns None"
        elif difference(xp, ours, stock, is_layer):
            # Stock's faults are in strides and long sums, so its result on plain copies says who is wrong.
            work = _build(self.case, "stock", self.dry_run, plain="float32" if is_layer else "float64")
            if found := difference(xp, ours, (work.check or work.call)(), is_layer):
                raise ValueError(f"not stock's result: {found}")
            self.row["stock"] = "is wrong"

    def time(self) -> None:
        calls, times = dict(self.calls), {}
        # So long a wait is the card's own work, and not loading, so stock needs no second call.
        if "stock" in calls and self.first_wait_us["stock"] > BUDGET_US:
            times["stock"] = self.first_wait_us["stock"]
            del calls["stock"]
        times |= wall_clock(calls, self.rig.synchronize, 1 if self.dry_run else ROUNDS)
        if "stock" in times and times["ours"] > self.case.bar * times["stock"]:
            times = wall_clock(self.calls, self.rig.synchronize, 1 if self.dry_run else ROUNDS_AFTER_A_MISS)
        self.row["us"] = [round(times[side], 1) for side in self.calls]


def measure(name: str, dry_run: bool, is_timed: bool) -> Row:
    """`us` is our time and then stock's. `stock` says why it has none, and `error` why we have none."""
    if name == COMPILES:
        return {"name": name, "compiles": _softmax_kernels(_rig(dry_run))}
    if not dry_run:
        _limit_memory(_rig(dry_run))
    trial = _Trial(CASES[name], dry_run)
    with trial.recording("error"):
        trial.check()
        if DEVICE_LOST not in trial.row:
            trial.rig.synchronize()
            if is_timed:
                trial.time()
    return trial.row


def _limit_memory(rig: Rig) -> None:
    if rig.ops["stock"].xp.get_default_memory_pool().total_bytes() > MOST_POOL_BYTES:
        gc.collect()
        rig.release_memory()


def _softmax_kernels(rig: Rig) -> int:
    """An empty cache compiles each distinct kernel once, so they are only counted here, and not launched."""
    ops = rig.ops["ours"]
    with mock.patch.object(ops._device, "launch") as launch:
        for width in range(1, 513):
            ops.softmax(ops.alloc2f(64, width))
    return len({identify(call.args[0]) for call in launch.call_args_list})


def profile(names: list[str], dry_run: bool) -> dict[str, dict[str, float]]:
    """The microseconds of each of our kernels in each case. Launches are slower from then on."""
    rig = _rig(dry_run)
    # This starts PyTorch's use of the card, which must not happen within the trace.
    torch.zeros(1, device=rig.device)
    busy = BusyTimes(rig.mark)
    with rig.trace() as events:
        for name in names:
            call = _build(CASES[name], "ours", dry_run).call
            call()
            for _ in range(3):
                busy.run(name, call)
            rig.synchronize()
    found = busy.read(events)
    return {name: us_by_kernel(found.get(name, [])) for name in names}
