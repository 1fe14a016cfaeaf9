"""Finds the GPUs, or says why there is none. Importing this needs no CuPy and starts no CUDA context."""

import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NoReturn, TypeVar, cast

from thinc.compat import has_cupy_gpu

from ..base import Device
from .diagnosis import FORKED, examine

Method = TypeVar("Method", bound=Callable[..., Any])

_AFTER_FORK = f"{FORKED.found}: {FORKED.fix}"
_importing_process = os.getpid()


def is_forked() -> bool:
    """Importing thinc starts CUDA, if there is a card."""
    return has_cupy_gpu and os.getpid() != _importing_process


def problem(gpu_id: int | None = None) -> str | None:
    """Why the card cannot be used, and what to do about it. None if it can."""
    if is_forked():
        return _AFTER_FORK
    *_, last = examine(gpu_id)
    return last.fix and f"{last.found}: {last.fix}"


def refuse_after_fork(*arguments: Any, **options: Any) -> NoReturn:
    raise RuntimeError(f"CudaOps cannot run: {_AFTER_FORK}")


def cublas_version() -> str:
    from cupy.cuda import cublas, get_cublas_handle

    number = cublas.getVersion(get_cublas_handle())
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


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
