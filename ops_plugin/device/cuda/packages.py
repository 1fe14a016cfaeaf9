"""What is installed for CUDA, and what each CUDA version needs. Nothing here imports those packages."""

import importlib.metadata
import re
import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

# The next two tables restate the `cuda12x` and `cuda13x` extras, and a test compares them with setup.cfg.
# Advice names these packages and never ours, since pip would look for that on PyPI.
CUPY = {12: "cupy-cuda12x>=14.0,<14.3", 13: "cupy-cuda13x>=14.0,<15"}
WHEELS = {
    12: {
        "cuBLAS": "nvidia-cublas-cu12",
        "NVRTC": "nvidia-cuda-nvrtc-cu12",
        "runtime headers": "nvidia-cuda-runtime-cu12",
        "cuFFT": "nvidia-cufft-cu12",
        "cuRAND": "nvidia-curand-cu12",
        "cuSOLVER": "nvidia-cusolver-cu12",
        "cuSPARSE": "nvidia-cusparse-cu12",
        "nvJitLink": "nvidia-nvjitlink-cu12",
    },
    13: {
        "cuBLAS": "nvidia-cublas==13.*",
        "NVRTC": "nvidia-cuda-nvrtc==13.*",
        "runtime headers": "nvidia-cuda-runtime==13.*",
        "cuFFT": "nvidia-cufft==12.*",
        "cuRAND": "nvidia-curand==10.*",
        "cuSOLVER": "nvidia-cusolver==12.*",
        "cuSPARSE": "nvidia-cusparse==12.*",
        "nvJitLink": "nvidia-nvjitlink==13.*",
    },
}
# Add-ons such as cupy-xarray are not CuPy.
_CUPY_NAME = re.compile(r"cupy|cupy-cuda\d+x?|cupy-rocm-.*|amd-cupy")


class PyTorch(NamedTuple):
    version: str
    cuda: int | None  # the major version that it is built for, or None for a build without CUDA


def name_of(requirement: str) -> str:
    return re.split(r"[<>=]", requirement)[0]


def installed_versions() -> dict[str, str]:
    """Of two copies of a package, this gives the one that Python imports."""
    versions: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        # An interrupted install can leave a folder with no metadata.
        metadata = package.metadata
        if metadata and "Name" in metadata:
            versions.setdefault(metadata["Name"].lower().replace("_", "-"), metadata["Version"])
    return versions


def cupy_packages(installed: dict[str, str]) -> list[str]:
    return sorted(filter(_CUPY_NAME.fullmatch, installed))


def cuda_wheels(installed: dict[str, str], cuda: int) -> list[str]:
    """The installed wheels for this CUDA version that CuPy may load."""
    return [name for name in map(name_of, WHEELS[cuda].values()) if name in installed]


def pytorch() -> PyTorch | None:
    """This reads one small file, since importing PyTorch takes seconds and loads CUDA's libraries."""
    spec = find_spec("torch")
    path = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if path is None or not path.is_file():
        return None
    build = runpy.run_path(str(path))
    return PyTorch(build["__version__"], int(build["cuda"].split(".")[0]) if build["cuda"] else None)
