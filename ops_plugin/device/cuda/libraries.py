"""The CUDA libraries that CuPy really uses in this process. None of this needs a driver or a card.

CuPy finds each library with NVIDIA's `cuda.pathfinder`, which takes the one that is already loaded, or else
the newest CUDA's. It does not ask which CUDA CuPy was built for.
"""

import ctypes
from pathlib import Path
from typing import NamedTuple

from . import nvrtc


class Library(NamedTuple):
    version: tuple[int, ...]
    path: str | None

    @property
    def cuda(self) -> int:
        return self.version[0]

    @property
    def dotted_version(self) -> str:
        return ".".join(map(str, self.version))


def split_version(number: int) -> tuple[int, int]:
    """CUDA writes 12.4 as 12040."""
    return number // 1000, number % 1000 // 10


def cupy_build() -> Library:
    """The CUDA runtime that is linked into CuPy."""
    import cupy

    return Library(split_version(cupy.cuda.runtime.runtimeGetVersion()), str(Path(cupy.__file__).parent))


def cupy_uses_pathfinder() -> bool:
    """Before version 14, CuPy asks the system for the libraries of its own CUDA, and cannot get others."""
    import cupy

    return int(cupy.__version__.split(".")[0]) >= 14


def load_cublas() -> Library:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    path = load_nvidia_dynamic_lib("cublas").abs_path
    # CuPy's own way to the version needs a handle, which would start a context on the card.
    get_property = ctypes.CDLL(path).cublasGetProperty
    major_minor_patch = [ctypes.c_int() for _ in range(3)]
    for kind, number in enumerate(major_minor_patch):
        get_property(kind, ctypes.byref(number))
    return Library(tuple(number.value for number in major_minor_patch), path)


def load_nvrtc() -> Library:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return Library(nvrtc.version(), load_nvidia_dynamic_lib("nvrtc").abs_path)


def find_runtime_headers() -> Library:
    """CuPy compiles its own kernels against these."""
    from cuda.pathfinder import find_nvidia_header_directory

    folder = find_nvidia_header_directory("cudart")
    if folder is None:
        raise FileNotFoundError("cuda_runtime.h is in no wheel and no CUDA toolkit")
    with Path(folder, "cuda_runtime_api.h").open("rb") as header:
        for line in header:
            if line.startswith(b"#define CUDART_VERSION"):
                return Library(split_version(int(line.split()[2])), folder)
    raise RuntimeError(f"the headers in {folder} state no version")
