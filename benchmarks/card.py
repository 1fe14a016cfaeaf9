"""Waiting for the card, and measuring its memory and the time for which it is busy."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from thinc.compat import cupy

from ops_plugin.cli.gpu_memory import MemoryMeter

from .workload import MICRO, Call, Context

DEVICE_EVENTS = "kernel", "gpu_memcpy", "gpu_memset"
# The profiler drops events that the card's clock puts just outside the session.
CLOCK_MARGIN_SECONDS = 0.1
COPIED_BYTES, N_COPIES = 2**28, 20


def wait(context: Context) -> None:
    if context.on_card:
        cupy.cuda.runtime.deviceSynchronize()


def seconds_for(context: Context, call: Call) -> float:
    wait(context)
    start = time.perf_counter()
    call()
    wait(context)
    return time.perf_counter() - start


class Peak:
    """The most GPU memory that is in use, less what the process held when this was made."""

    def __init__(self, context: Context) -> None:
        self._meter = MemoryMeter() if context.on_card else None

    def forget(self) -> None:
        if self._meter:
            self._meter.forget_peak()

    def figures(self) -> dict[str, float]:
        return {"GPU MiB": self._meter.peak_mib()} if self._meter else {}


def pool_figures(context: Context, call: Call) -> dict[str, float]:
    """What an empty memory pool grows to in a call. Earlier arrays, such as weights, do not count."""
    if not context.on_card:
        return {}
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        call()
        return {"GPU MiB": pool.total_bytes() / 2**20}


def busy_seconds(calls: Sequence[Call], on_card: bool) -> Counter[str]:
    """The time of each kernel, copy and fill in the calls. This process launches more slowly from then on."""
    activities = torch.profiler.ProfilerActivity
    synchronize: Callable[[], None] = torch.cuda.synchronize if on_card else lambda: None
    margin = CLOCK_MARGIN_SECONDS if on_card else 0
    # This starts PyTorch's use of the card, which must not happen within the trace.
    torch.zeros(1, device="cuda" if on_card else "cpu")
    synchronize()
    with torch.profiler.profile(activities=[activities.CUDA if on_card else activities.CPU]) as profiler:
        time.sleep(margin)
        for call in calls:
            call()
        synchronize()
        time.sleep(margin)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        return by_kernel(json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"])


def by_kernel(events: list[dict[str, Any]]) -> Counter[str]:
    seconds: Counter[str] = Counter()
    for event in events:
        if event.get("cat") in DEVICE_EVENTS:
            seconds[event["name"].removeprefix("void ").split("(")[0].strip()] += event["dur"] / MICRO
    return seconds


@cache
def copy_bytes_a_second() -> float:
    source = torch.randn(COPIED_BYTES // 4, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    return 2 * COPIED_BYTES * N_COPIES / busy_seconds([copy] * N_COPIES, on_card=True).total()
