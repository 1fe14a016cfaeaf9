"""Checks each thing that the kernels need, from the driver up, and says how to mend the first that fails."""

import ctypes
import importlib.metadata
import sys
from collections.abc import Iterator
from typing import NamedTuple

from . import nvrtc


class Finding(NamedTuple):
    name: str
    found: str  # a version, or the cause of the failure
    fix: str | None = None  # None if all is well


FORKED = Finding(
    "card",
    "this process was forked after CUDA had started, and CUDA cannot be used in it",
    'start it with the "spawn" method of multiprocessing, or import thinc and spaCy only after the fork',
)


def driver_version() -> int | None:
    """The newest CUDA that the driver runs, as 12040 for 12.4. This starts no context."""
    version, library = ctypes.c_int(), "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        ctypes.CDLL(library).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value or None


def cupy_packages() -> list[str]:
    names = {
        (distribution.name or "").replace("_", "-") for distribution in importlib.metadata.distributions()
    }
    return sorted(name for name in names if name == "cupy" or name.startswith("cupy-"))


def _install(major: int | None = None, afresh: bool = False) -> str:
    """The command that leaves one CuPy, with its libraries, that fits the driver."""
    installed, driver = cupy_packages(), driver_version()
    fits = [13, 12] if (driver or 0) >= 13000 else [12]
    major = major or next((m for m in fits if installed == [f"cupy-cuda{m}x"]), fits[0])
    command = f"pip install 'thinc-cuda-ops[cuda{major}x]'"
    # Two CuPy packages overwrite each other's files, so all of them must go.
    if installed and (afresh or installed != [f"cupy-cuda{major}x"]):
        command = f"pip uninstall -y {' '.join(installed)} && {command}"
    return f"run `{command}`"


def clashing_packages() -> Finding | None:
    installed = cupy_packages()
    if len(installed) < 2:
        return None
    return Finding("CuPy", f"{' and '.join(installed)} are both installed, and share their files", _install())


def _broken(name: str, cause: str, error: Exception) -> Finding:
    lines = [line.strip() for line in str(error.__cause__ or error).splitlines() if line.strip(" =")]
    return clashing_packages() or Finding(
        name, f"{cause} ({lines[-1] if lines else type(error).__name__})", _install(afresh=name == "CuPy")
    )


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def examine(gpu_id: int | None = None) -> Iterator[Finding]:
    """Ends after the first failure, since each check needs those before it."""
    for finding in _checks(gpu_id):
        yield finding
        if finding.fix:
            return


def _checks(gpu_id: int | None) -> Iterator[Finding]:
    driver = driver_version()
    if driver is None:
        yield Finding(
            "driver", "there is no NVIDIA driver", "install one, or start the container with `--gpus all`"
        )
    elif driver < 12000:
        yield Finding(
            "driver", f"the driver runs only CUDA {_dotted(driver)}", "install version 525 or later"
        )
    else:
        yield Finding("driver", f"for CUDA {_dotted(driver)}")

    try:
        import cupy
    except Exception as error:  # A damaged install can raise anything.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        yield (
            Finding("CuPy", "CuPy is not installed", _install())
            if is_absent
            else _broken("CuPy", "CuPy fails to import", error)
        )
    yield Finding("CuPy", cupy.__version__)

    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if "InitializationError" in str(error):
            yield FORKED._replace(found=f"CUDA fails to start ({error}), as it does in a forked process")
        if "InsufficientDriver" in str(error):
            yield _broken("card", "CuPy is built for a newer CUDA than the driver runs", error)
        yield Finding(
            "card",
            f"the driver offers no usable card ({error})",
            "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
        )
    if gpu_id is not None and not 0 <= gpu_id < count:
        yield Finding("card", f"there is no GPU {gpu_id}", f"choose a gpu_id from 0 to {count - 1}")
    gpu_id = runtime.getDevice() if gpu_id is None else gpu_id
    arch = int(cupy.cuda.Device(gpu_id).compute_capability)
    if arch < nvrtc.OLDEST_ARCH:
        yield Finding("card", f"GPU {gpu_id} is sm_{arch}", f"use a card from sm_{nvrtc.OLDEST_ARCH} up")
    yield Finding("card", f"GPU {gpu_id} of {count}, sm_{arch}")

    try:
        import cupy.cublas
    except ImportError as error:
        yield _broken("cuBLAS", "CuPy cannot load cuBLAS", error)
    yield Finding("cuBLAS", "loads")

    try:
        version, oldest = "{}.{}".format(*nvrtc.version()), min(nvrtc.supported_archs())
    except (ImportError, RuntimeError) as error:
        yield _broken("NVRTC", "CuPy cannot load NVRTC", error)
    if arch < oldest:
        yield Finding(
            "NVRTC", f"NVRTC {version} needs sm_{oldest}, and GPU {gpu_id} is sm_{arch}", _install(12)
        )
    yield Finding("NVRTC", version)
