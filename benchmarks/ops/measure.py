"""Checking and timing cases on a rig, with each failure kept to its own row."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from ..results import Row, describe_error
from .cases import LARGE
from .records import Case, Data, Size, Work, tensors_in
from .rigs import Rig
from .timing import BusyTimes, Call, repeats_for, total_us, us_by_kernel, wall_clock

SMALL_REPEATS, LARGE_REPEATS = 200, 7
# Of the largest expected value: room for rounding and another order of summation, and no more.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3}
WARM_UP = "the warm-up"


class DeviceLost(Exception):
    """A kernel faulted, and CUDA refuses all further work in this process."""


def bar_of(case: Case) -> dict[str, float]:
    return {name: value for name, value in asdict(case.bar).items() if value is not None}


def new_row(case: Case) -> Row:
    return {
        "name": case.name,
        "op": case.op,
        "size": case.size.name,
        "is_profiled": case.size.is_profiled,
        "bar": bar_of(case),
        "wall_us": {},
        "busy_us": {},
        "share": {},
        "errors": {},
    }


def check(result: Any, expected: list[torch.Tensor]) -> None:
    arrays = result if isinstance(result, tuple) else (result,)
    for index, (array, wanted) in enumerate(zip(arrays, expected, strict=True)):
        # PyTorch has next to no kernels for unsigned integers.
        got = torch.from_dlpack(array.view("int32") if array.dtype == "uint32" else array)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"output {index} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}")
        if wanted.is_floating_point():
            right = (got - wanted).abs() <= TOLERANCES[wanted.dtype] * wanted.abs().max()
        else:
            right = got == wanted
        if not right.all():
            raise ValueError(f"output {index} is wrong in {int((~right).sum())} of {right.numel()} places")


class Bench:
    def __init__(self, rig: Rig, sides: list[str]) -> None:
        self.rig, self.sides = rig, sides
        self._data: dict[tuple, Data] = {}

    def warm_up(self, cases: list[Case]) -> None:
        """Compile and load the sides' kernels in parallel. Failures recur in check_and_time."""

        def warm(case: Case) -> None:
            with suppress(Exception):
                for side, call in self._calls(case, case.build(self._data_for(case.size))).items():
                    # Stock has the same kernels for small input, and some take long on large.
                    if side != "stock" or case.size.name != "long":
                        call()

        for case in cases:
            self._data_for(case.size)
        # The wait gives each new thread the CUDA context.
        with ThreadPoolExecutor(self.rig.threads, initializer=self._wait_quietly) as pool:
            list(pool.map(warm, cases))
        try:
            self.rig.release_memory()
        except Exception as error:
            raise DeviceLost(WARM_UP) from error

    def _wait_quietly(self) -> None:
        with suppress(Exception):
            self.rig.synchronize()

    def check_and_time(self, case: Case, row: Row) -> None:
        """Fill in the bytes and the wall-clock times. A side that fails or is wrong gets no time."""
        with self._recording_errors(row, "setup"):
            work = case.build(self._data_for(case.size))
            expected = list(tensors_in((work.reference or work.torch_call)()))
            inputs = work.reads or (*work.args, *work.kwargs.values())
            row["bytes"] = sum(tensor.nbytes for tensor in tensors_in([inputs, expected]))
            warm = {}
            for side, call in self._calls(case, work).items():
                with self._recording_errors(row, side):
                    result = call()
                    self.rig.synchronize()
                    if side == "ours":
                        (work.verify or partial(check, expected=expected))(result)
                    del result  # Its memory goes back to the pool, ready for the timed calls.
                    warm[side] = call
            repeats = LARGE_REPEATS if case.size.is_profiled else SMALL_REPEATS
            times = wall_clock(warm, self.rig.synchronize, repeats)
            row["wall_us"] = {side: round(us, 2) for side, us in times.items()}

    def profile(self, pairs: list[tuple[Case, Row]]) -> float:
        """Fill in busy times and shares from one profiler session. Returns the copy's GB/s."""
        source = self._data_for(LARGE).floats("X")
        copy = partial(torch.empty_like(source).copy_, source)
        busy = BusyTimes(self.rig.mark)
        with self.rig.trace() as events:
            for case, row in pairs:
                with self._recording_errors(row, "profile"):
                    calls = self._calls(case, case.build(self._data_for(case.size)))
                    # Copies are spread over the session, to meet the same clock speeds as the cases.
                    for _ in range(3):
                        busy.run("copy", copy)
                    for turn in range(LARGE_REPEATS):
                        for side, wall_us in row["wall_us"].items():
                            if turn < repeats_for(wall_us, LARGE_REPEATS):
                                busy.run((case.name, side), calls[side])
                    self.rig.synchronize()
        found = busy.read(events)
        if "copy" not in found:
            raise RuntimeError(f"none of the profiler's {len(events)} events is the device copy")
        bytes_per_us = 2 * source.nbytes / total_us(found["copy"])
        for case, row in pairs:
            for side in row["wall_us"]:
                _record_busy_time(row, side, found.get((case.name, side)), bytes_per_us)
        return bytes_per_us / 1000

    def _data_for(self, size: Size) -> Data:
        key = size.rows, size.width, size.sequences, size.dtype
        if key not in self._data:
            self._data[key] = Data(self.rig.fit(size), self.rig.device)
        return self._data[key]

    def _calls(self, case: Case, work: Work) -> dict[str, Call]:
        args = [self._to_arrays(arg) for arg in work.args]
        kwargs = {name: self._to_arrays(arg) for name, arg in work.kwargs.items()}
        calls: dict[str, Call] = {}
        for side, ops in self.rig.ops.items():
            if side == "ours" or (case.size.has_stock and hasattr(ops, case.op)):
                method = partial(work.call, ops) if work.call else getattr(ops, case.op)
                calls[side] = partial(method, *args, **kwargs)
        if work.array_call:
            calls["stock"] = partial(work.array_call, self.rig.ops["stock"].xp, *args)
        if work.torch_call:
            calls["torch"] = work.torch_call
        return {side: call for side, call in calls.items() if side in self.sides}

    def _to_arrays(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._to_arrays(item) for item in value]
        return self.rig.to_array(value) if isinstance(value, torch.Tensor) else value

    @contextmanager
    def _recording_errors(self, row: Row, place: str) -> Iterator[None]:
        try:
            yield
        except DeviceLost:
            raise
        except Exception as error:
            row["errors"][place] = describe_error(error)
            try:
                self.rig.synchronize()
            except Exception:
                raise DeviceLost(row["name"]) from error


def _record_busy_time(row: Row, side: str, events: list | None, bytes_per_us: float) -> None:
    if events is None:
        row["errors"].setdefault("profile", f"the profiler saw no device work for {side}")
        return
    row["busy_us"][side] = round(total_us(events), 2)
    row["share"][side] = round(row["bytes"] / total_us(events) / bytes_per_us, 5)
    if side == "ours":
        row["kernels"] = us_by_kernel(events)
