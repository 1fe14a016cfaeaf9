"""Finds the GPUs, or says why there is none. Importing this needs no CuPy and starts no CUDA context."""

import os
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, NoReturn, TypeVar, cast

from ..base import Device
from .diagnosis import FORKED, examine
from .thread_locale import keep_locale_in_cupy

if TYPE_CHECKING:
    import cupy

Method = TypeVar("Method", bound=Callable[..., object])

_AFTER_FORK = f"{FORKED.found}: {FORKED.fix}"
_importing_process = os.getpid()


@cache
def _thinc_found_a_card() -> bool:
    """If it did, importing thinc has started CUDA."""
    from thinc.compat import has_cupy_gpu

    return has_cupy_gpu


def is_forked() -> bool:
    return os.getpid() != _importing_process and _thinc_found_a_card()


def problem(gpu_id: int | None = None) -> str | None:
    """Why the card cannot be used, and what to do about it. None if it can."""
    if is_forked():
        return _AFTER_FORK
    *_, last = examine(gpu_id)
    if last.fix:
        return f"{last.found}: {last.fix}"
    # Every way to the card passes here, and now NVRTC is known to load.
    keep_locale_in_cupy()
    return None


def refuse_after_fork(*arguments: object, **options: object) -> NoReturn:
    raise RuntimeError(f"CudaOps cannot run: {_AFTER_FORK}")


def current_card() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def card_of(array: "cupy.ndarray") -> int:
    return array.device.id


def use_card(gpu_id: int) -> None:
    import cupy

    cupy.cuda.Device(gpu_id).use()


def card_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(current_card())["name"].decode()


def synchronize() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def count_cards() -> int:
    import cupy

    return cupy.cuda.runtime.getDeviceCount()


def has_several_cards() -> bool:
    if not _thinc_found_a_card() or is_forked():
        return False
    import cupy

    try:
        return count_cards() > 1
    except cupy.cuda.runtime.CUDARuntimeError:
        # The process was forked before it imported us. `problem` says so when a kernel is wanted.
        return False


@cache
def _open(gpu_id: int) -> Device:
    if cause := problem(gpu_id):
        raise RuntimeError(f"CudaOps cannot run: {cause}")
    from .card import Card

    return Card(gpu_id)


def current_device() -> Device:
    return _open(current_card() if _thinc_found_a_card() else 0)


def on_own_card(method: Method) -> Method:
    """Runs a method with the card of its arrays as the current one."""

    @wraps(method)
    def run(*arguments: object, **options: object) -> object:
        import cupy

        values = [*arguments, *options.values()]
        values += [item for value in values if isinstance(value, list | tuple) for item in value]
        cards = {value.device.id for value in values if isinstance(value, cupy.ndarray) and value.size}
        if len(cards) > 1:
            raise ValueError(f"{method.__name__} got arrays on several cards: {sorted(cards)}")
        with cupy.cuda.Device(cards.pop() if cards else current_card()):
            return method(*arguments, **options)

    return cast(Method, run)
