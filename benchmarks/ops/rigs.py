"""Where the cases run: a GPU, or the emulator for a dry run. Nothing else here needs a card."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from thinc.api import CupyOps, NumpyOps, get_ops

from .records import Size
from .timing import MARKER

# The profiler drops events that the card's clock puts just outside the session.
CLOCK_MARGIN_SECONDS = 0.1


class GpuRig:
    """CuPy and PyTorch share the inputs' memory and the default stream."""

    device = "cuda"
    # Each thread of the warm-up holds a gigabyte or two of the card's memory.
    threads = min(os.cpu_count() or 1, 12)

    def __init__(self) -> None:
        import cupy

        self.ops = {"ours": get_ops("cuda"), "stock": CupyOps()}
        torch.backends.cudnn.allow_tf32 = False
        self._pool = cupy.get_default_memory_pool()
        self.to_array = cupy.from_dlpack
        self.synchronize = cupy.cuda.runtime.deviceSynchronize
        self._marker = cupy.RawKernel(f'extern "C" __global__ void {MARKER}() {{}}', MARKER)
        self.mark(1)

    def fit(self, size: Size) -> Size:
        return size

    def release_memory(self) -> None:
        self.synchronize()
        self._pool.free_all_blocks()
        torch.cuda.empty_cache()

    def mark(self, number: int) -> None:
        self._marker((number,), (1,), ())

    @contextmanager
    def trace(self) -> Iterator[list[dict[str, Any]]]:
        """Yield a list that holds the profiler's events once the block has ended."""
        events: list[dict[str, Any]] = []
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            self.mark(1)
            self.synchronize()
            time.sleep(CLOCK_MARGIN_SECONDS)
            yield events
            self.synchronize()
            time.sleep(CLOCK_MARGIN_SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(path))
            events += json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]


class DryRig:
    """Tiny sizes on the CPU, with NumpyOps for stock. Results are checked; times mean nothing."""

    device = "cpu"
    threads = 2

    def __init__(self) -> None:
        self.ops = {"ours": get_ops("cuda-emulator"), "stock": NumpyOps()}
        self.to_array = torch.Tensor.numpy
        self._events: list[dict[str, Any]] = []

    def fit(self, size: Size) -> Size:
        return replace(size, rows=24, sequences=min(size.sequences, 4))

    def release_memory(self) -> None:
        """The CPU has no pools to empty."""

    def synchronize(self) -> None:
        """Calls on the CPU have finished when they return."""

    def mark(self, number: int) -> None:
        # The host's time between two markers plays the part of a kernel.
        now = time.perf_counter() * 1e6
        if self._events:
            last = self._events[-1]["ts"]
            self._events.append({"cat": "kernel", "name": "host", "ts": last, "dur": now - last})
        marker = {"cat": "kernel", "name": MARKER, "ts": now, "dur": 0, "args": {"grid": [number, 1, 1]}}
        self._events.append(marker)

    @contextmanager
    def trace(self) -> Iterator[list[dict[str, Any]]]:
        self._events = []
        yield self._events


Rig = GpuRig | DryRig
