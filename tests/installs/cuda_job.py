"""The extra alone must supply cuBLAS and NVRTC. None of this needs a card or a driver."""

import sys
from pathlib import Path

import cupy.cublas  # noqa: F401
import thinc.compat
from thinc.api import get_ops

import ops_plugin
from ops_plugin.device.cuda import nvrtc

assert thinc.compat.has_cupy
assert isinstance(get_ops("cuda"), ops_plugin.CudaOps)
assert nvrtc.version()[0] == 12

# A toolkit elsewhere on the machine would hide a library that the extra lacks.
loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for library in ("libcublas.so", "libnvrtc.so"):
    assert any(library in path and path.startswith(sys.prefix) for path in loaded), library
