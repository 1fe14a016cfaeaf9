"""Checks each thing that the kernels need, from the driver up, and says how to mend the first that fails."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from . import libraries, nvrtc, packages
from .advice import mend_install
from .libraries import Library


class Finding(NamedTuple):
    name: str
    found: str  # a version, or the cause of the failure
    fix: str | None = None  # None if all is well
    origin: str | None = None  # the file or folder that a library came from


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


def clashing_packages() -> Finding | None:
    cupys = packages.cupy_packages(packages.installed_versions())
    if len(cupys) < 2:
        return None
    found = f"{' and '.join(cupys)} are both installed, and share their files"
    return Finding("CuPy", found, mend_install(driver_version(), arch=None))


def examine(gpu_id: int | None = None) -> Iterator[Finding]:
    """Ends after the first failure, since each check needs those before it.

    It judges what is loaded, and looks at the installed packages only to explain a failure. So spare wheels
    that do no harm fail nothing, and cost no time.
    """
    for finding in _checks(gpu_id):
        yield finding
        if finding.fix:
            return


def _checks(gpu_id: int | None) -> Iterator[Finding]:
    yield _check_driver()
    yield _check_cupy()
    card, arch = _check_card(gpu_id)
    yield card
    if libraries.cupy_uses_pathfinder():
        yield _check_library("cuBLAS", libraries.load_cublas, arch)
        yield _check_library("NVRTC", libraries.load_nvrtc, arch)
        yield _check_library("runtime headers", libraries.find_runtime_headers, arch)
    if failure := _cublas_failure(arch) or _nvrtc_failure(arch):
        yield failure


def _check_driver() -> Finding:
    driver = driver_version()
    if driver is None:
        fix = "install one, or start the container with `--gpus all`"
        return Finding("driver", "there is no NVIDIA driver", fix)
    cuda = "CUDA {}.{}".format(*libraries.split_version(driver))
    if driver < 12000:
        return Finding("driver", f"the driver runs only {cuda}", "install version 525 or later")
    return Finding("driver", f"for {cuda}")


def _check_cupy() -> Finding:
    try:
        import cupy

        build = libraries.cupy_build()
    except Exception as error:  # A damaged install can raise anything.
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        cause = "CuPy is not installed" if is_absent else f"CuPy fails to import ({_reason(error)})"
        return _bad_install("CuPy", cause, arch=None, is_damaged=True)
    return Finding(
        "CuPy", f"{cupy.__version__}, with the runtime of CUDA {build.dotted_version}", None, build.path
    )


def _check_card(gpu_id: int | None) -> tuple[Finding, int]:
    """The finding, and the card's architecture. That is 0 if there is no card."""
    import cupy

    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        return _explain_no_card(error), 0
    if gpu_id is not None and not 0 <= gpu_id < count:
        return Finding("card", f"there is no GPU {gpu_id}", f"choose a gpu_id from 0 to {count - 1}"), 0
    gpu_id = runtime.getDevice() if gpu_id is None else gpu_id
    arch = int(cupy.cuda.Device(gpu_id).compute_capability)
    if arch < nvrtc.OLDEST_ARCH:
        return Finding(
            "card", f"GPU {gpu_id} is sm_{arch}", f"use a card from sm_{nvrtc.OLDEST_ARCH} up"
        ), arch
    return Finding("card", f"GPU {gpu_id} of {count}, sm_{arch}"), arch


def _explain_no_card(error: Exception) -> Finding:
    if "InitializationError" in str(error):
        return FORKED._replace(found=f"CUDA fails to start ({error}), as it does in a forked process")
    if "InsufficientDriver" in str(error):
        cause = f"CuPy is built for a newer CUDA than the driver runs ({_reason(error)})"
        return _bad_install("card", cause, arch=None, otherwise="update the driver")
    fix = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    return Finding("card", f"the driver offers no usable card ({error})", fix)


def _check_library(name: str, load: Callable[[], Library], arch: int) -> Finding:
    try:
        library = load()
    except (ImportError, OSError, RuntimeError) as error:
        return _cannot_load(name, error, arch)
    built_for = libraries.cupy_build().cuda
    if library.cuda != built_for:
        cause = (
            f"CUDA versions are mixed: CuPy is built for CUDA {built_for}, "
            f"but gets {name} {library.dotted_version} from {library.path}"
        )
        return _bad_install(name, cause, arch)
    return Finding(name, library.dotted_version, None, library.path)


def _cublas_failure(arch: int) -> Finding | None:
    """thinc takes CuPy for absent unless this import works."""
    try:
        import cupy.cublas  # noqa: F401
    except ImportError as error:
        return _cannot_load("cuBLAS", error, arch)
    return None


def _nvrtc_failure(arch: int) -> Finding | None:
    try:
        version, oldest = "{}.{}".format(*nvrtc.version()), min(nvrtc.supported_archs())
    except (ImportError, RuntimeError) as error:
        return _cannot_load("NVRTC", error, arch)
    if arch < oldest:
        return _bad_install("NVRTC", f"NVRTC {version} needs sm_{oldest}, and the card is sm_{arch}", arch)
    return None


def _cannot_load(name: str, error: Exception, arch: int) -> Finding:
    return _bad_install(name, f"CuPy cannot load {name} ({_reason(error)})", arch, is_damaged=True)


def _bad_install(
    name: str,
    cause: str,
    arch: int | None,
    is_damaged: bool = False,
    otherwise: str = "keep that library from being loaded first, by LD_PRELOAD or by an earlier import",
) -> Finding:
    """A failure that pip can mend. `otherwise` is the fix if the right packages are there already."""
    if clash := clashing_packages():
        return clash
    return Finding(
        name, cause, mend_install(driver_version(), arch, name if is_damaged else None) or otherwise
    )


def _reason(error: Exception) -> str:
    """CuPy wraps an error in a page of advice, and pathfinder follows one with a list of files."""
    lines = str(error.__cause__ or error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
