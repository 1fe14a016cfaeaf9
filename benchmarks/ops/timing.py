"""The two clocks: the host's around a synchronised call, and the GPU's busy time from a trace."""

import gc
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from statistics import median
from typing import Any

Call = Callable[[], Any]

MARKER = "benchmark_marker"
DEVICE_EVENTS = ("kernel", "gpu_memcpy", "gpu_memset")
# A side gets about this long per case, so one that takes half a second is called only once.
BUDGET_US = 40_000


def repeats_for(call_us: float, most: int) -> int:
    return max(1, min(most, int(BUDGET_US / call_us)))


def wall_clock(calls: dict[str, Call], synchronize: Call, most_repeats: int) -> dict[str, float]:
    """Median microseconds per side, with the sides taking turns. Each must be warm."""
    samples: dict[str, list[float]] = {side: [] for side in calls}
    gc.disable()
    try:
        synchronize()
        for _ in range(most_repeats):
            for side, call in calls.items():
                if sum(samples[side]) < BUDGET_US:
                    start = time.perf_counter()
                    call()
                    synchronize()
                    samples[side].append((time.perf_counter() - start) * 1e6)
    finally:
        gc.enable()
    return {side: median(times) for side, times in samples.items()}


class BusyTimes:
    """Shares out one profiler session's device events between many calls.

    An empty kernel runs before and after each call, in stream order. Its grid size says whose
    events follow, so a marker that the profiler loses costs one sample and shifts no other.
    """

    NOBODY = 1

    def __init__(self, mark: Callable[[int], None]) -> None:
        self._mark = mark
        self._keys: dict[int, Hashable] = {}

    def run(self, key: Hashable, call: Call) -> None:
        number = self.NOBODY + 1 + len(self._keys)
        self._mark(number)
        try:
            call()
            self._keys[number] = key
        except Exception:
            self._keys[number] = None
            raise
        finally:
            self._mark(self.NOBODY)

    def read(self, events: list[dict[str, Any]]) -> dict[Hashable, list[tuple[str, float]]]:
        """For each key, the names and microseconds of the events of its median call."""
        samples = defaultdict(list)
        owner, current = None, []
        for event in sorted((e for e in events if e.get("cat") in DEVICE_EVENTS), key=lambda e: e["ts"]):
            if MARKER not in event["name"]:
                current.append((event["name"], event["dur"]))
                continue
            number = event["args"]["grid"][0]
            if number == self.NOBODY and owner is not None and current:
                samples[owner].append(current)
            owner, current = self._keys.get(number), []
        return {key: sorted(calls, key=total_us)[len(calls) // 2] for key, calls in samples.items()}


def total_us(events: list[tuple[str, float]]) -> float:
    return sum(duration for _, duration in events)


def us_by_kernel(events: list[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, duration in events:
        totals[name.removeprefix("void ").split("(")[0].strip()] += duration
    return {name: round(duration, 2) for name, duration in totals.items()}
