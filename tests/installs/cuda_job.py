"""The environment alone must supply the libraries of the CUDA that is named. This needs no card or driver."""

import sys
from pathlib import Path

import cupy.cublas  # noqa: F401
import thinc.compat
from thinc.api import get_ops

import ops_plugin
from ops_plugin.device.cuda import libraries, nvrtc

cuda = int(sys.argv[1])
assert thinc.compat.has_cupy
assert isinstance(get_ops("cuda"), ops_plugin.CudaOps)
assert libraries.cupy_build().cuda == nvrtc.version()[0] == cuda

# The system's own list shows what CuPy has loaded, whatever `libraries` reports.
loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
for name in ("libcublas.so", "libnvrtc.so"):
    assert any(name in path and path.startswith(sys.prefix) for path in loaded), name

for library in (libraries.load_cublas(), libraries.load_nvrtc(), libraries.find_runtime_headers()):
    assert library.cuda == cuda, library
    # A toolkit elsewhere on the machine would hide a library that the extra lacks.
    assert library.path.startswith(sys.prefix), library

# thinc and spaCy draw random numbers with cuRAND, and users' own code may want the others.
from cupy.cuda import cufft, curand, cusolver, cusparse  # noqa: E402, F401
