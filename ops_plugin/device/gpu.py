"""Finds the GPUs, or says why there is none. Importing this needs no CuPy and starts no CUDA context."""

import importlib.metadata
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

from thinc.compat import has_cupy_gpu

from . import nvrtc
from .base import Device

Method = TypeVar("Method", bound=Callable[..., Any])

_INSTALL = (
    "install the cuda12x or cuda13x extra of thinc-cuda-ops, whichever `nvidia-smi` says the driver has"
)


def problem(gpu_id: int | None = None) -> str | None:
    """Why the card cannot be used, and what to do about it. None if it can."""
    try:
        from cupy.cuda import runtime
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed: {_INSTALL}"
        return f"CuPy ({', '.join(cupy_packages())}) fails to import ({_last_line(error)}): {_INSTALL}"
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if runtime.driverGetVersion() == 0:
            return "there is no NVIDIA driver: install one, or start the container with `--gpus all`"
        return f"the driver offers no usable card ({error}): check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    if gpu_id is not None and not 0 <= gpu_id < count:
        return f"there is no GPU {gpu_id}: choose a gpu_id from 0 to {count - 1}"
    return _library_problem(current_card() if gpu_id is None else gpu_id)


def _library_problem(gpu_id: int) -> str | None:
    import cupy

    try:
        import cupy.cublas
    except ImportError as error:
        return f"CuPy cannot load cuBLAS ({_last_line(error)}): {_INSTALL}"
    try:
        oldest = min(nvrtc.supported_archs())
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC ({_last_line(error)}): {_INSTALL}"
    arch = int(cupy.cuda.Device(gpu_id).compute_capability)
    if arch < oldest:
        advice = "use the cuda12x extra" if arch >= nvrtc.OLDEST_ARCH else "use a newer card"
        return f"GPU {gpu_id} is sm_{arch}, and the kernels need sm_{oldest} with this NVRTC: {advice}"
    return None


def _last_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error.__cause__ or error).splitlines() if line.strip(" =")]
    return lines[-1] if lines else type(error).__name__


def cupy_packages() -> list[str]:
    names = {distribution.name or "" for distribution in importlib.metadata.distributions()}
    return sorted(name for name in names if name == "cupy" or name.startswith("cupy-"))


def current_card() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def use_card(gpu_id: int) -> None:
    import cupy

    cupy.cuda.Device(gpu_id).use()


def card_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(current_card())["name"].decode()


def synchronize() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def has_several_cards() -> bool:
    if not has_cupy_gpu:
        return False
    import cupy

    return cupy.cuda.runtime.getDeviceCount() > 1


@cache
def _open(gpu_id: int) -> Device:
    if cause := problem(gpu_id):
        raise RuntimeError(f"CudaOps cannot run: {cause}")
    from .card import Card

    return Card(gpu_id)


def current_device() -> Device:
    return _open(current_card() if has_cupy_gpu else 0)


def on_own_card(method: Method) -> Method:
    """Runs a method with the card of its arrays as the current one."""

    @wraps(method)
    def run(*arguments: Any, **options: Any) -> Any:
        import cupy

        values = [*arguments, *options.values()]
        values += [item for value in values if isinstance(value, list | tuple) for item in value]
        cards = {value.device.id for value in values if isinstance(value, cupy.ndarray) and value.size}
        if len(cards) > 1:
            raise ValueError(f"{method.__name__} got arrays on several cards: {sorted(cards)}")
        with cupy.cuda.Device(cards.pop() if cards else current_card()):
            return method(*arguments, **options)

    return cast(Method, run)
