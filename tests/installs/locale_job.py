"""With an old NVRTC and a cold cache, a thread that has compiled must still read UTF-8."""

import locale
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cupy
from cupy.cuda.compiler import _NVRTCProgram

from ops_plugin.device.cuda import diagnosis, gpu, nvrtc
from ops_plugin.device.source import KernelId

os.environ["CUDA_OPS_CACHE_DIR"] = "cold-cache"
locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
text = Path("text.txt")
text.write_text("café", encoding="utf-8")


def read_after(compile_something):
    def work():
        compile_something()
        # This is what `open` does by default, outside Python's UTF-8 mode.
        return text.read_text(encoding="locale", errors="replace")

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def compile_cupys():
    _NVRTCProgram("__global__ void nothing() {}").compile()


diagnosis.driver_version = lambda: 12040
cupy.cuda.runtime.getDeviceCount, cupy.cuda.runtime.getDevice = lambda: 1, lambda: 0
cupy.cuda.Device = lambda gpu_id: SimpleNamespace(compute_capability="80")

assert read_after(compile_cupys) != "café", f"NVRTC {nvrtc.version()} does not have the fault"
assert read_after(lambda: nvrtc.compile_kernel(KernelId("attention", "weigh_rows<4>"), 80)) == "café"
assert gpu.problem() is None
assert read_after(compile_cupys) == "café"
