"""Which floats the products use, and what happens when float16 is too narrow for a model."""

import math
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import torch

from ....device.base import Device

Result = TypeVar("Result")
NARROW = "float16", "bfloat16"


class _Attempt:
    def __init__(self, is_second: bool) -> None:
        self.is_second = is_second
        # A sum of each output. The layer norms keep outputs small, so only an overflow makes one infinite.
        self.sums: list[torch.Tensor] = []


_ATTEMPT: ContextVar[_Attempt | None] = ContextVar("ops_plugin_float16_attempt", default=None)


def format_for(precision: str, device: Device, is_train: bool) -> torch.dtype:
    """Small gradients vanish in float16, so training takes bfloat16, which has float32's range."""
    attempt = _ATTEMPT.get()
    if precision not in NARROW or (attempt and attempt.is_second):
        return torch.float32
    if is_train or precision == "bfloat16":
        return torch.bfloat16 if device.has_bfloat16 else torch.float32 if is_train else torch.float16
    return torch.float16


def watch_for_overflow(output: torch.Tensor) -> None:
    attempt = _ATTEMPT.get()
    assert attempt, "float16 runs only within `redone_on_overflow`"
    attempt.sums.append(output.sum())


def redone_on_overflow(work: Callable[[], Result]) -> Result:
    """Does the work again in float32 if it overflowed in float16.

    Finding out waits for the device. Only the outermost call does so, once all its work has been queued.
    """
    if _ATTEMPT.get():
        return work()
    first = _Attempt(is_second=False)
    token = _ATTEMPT.set(first)
    try:
        result = work()
        if all(map(math.isfinite, first.sums)):
            return result
        del result
        warnings.warn(
            "the transformer overflowed in float16, so this batch ran again in float32. "
            'If that happens often, use precision="bfloat16"',
            RuntimeWarning,
            stacklevel=1,
        )
        _ATTEMPT.set(_Attempt(is_second=True))
        return work()
    finally:
        _ATTEMPT.reset(token)
