"""Dropout masks from a counter-based generator."""

import numpy

from ..device.array_types import Array
from .support.checks import F32, real_number, whole_number
from .support.grid import ceil_div, flat_launch
from .support.mixin import KernelMethods

# Enough independent draws to hide the generator's multiply latency.
_PACKS = 2

KEEP_ALL = (0, 0, 1.0)


def draw(rate: float | None) -> tuple[int, int, float]:
    """The fields of a fresh `Dropout` of kernels/dropout.cuh.

    The seed comes from NumPy's global generator, which is how `fix_random_seed` reaches it.
    """
    rate = float(rate or 0)
    if rate <= 0:
        return KEEP_ALL
    if rate >= 1:
        return 0, 2**32, 0.0
    return int(numpy.random.random_sample() * 2**53), int(rate * 2**32), 1 / (1 - rate)


class DropoutMethods(KernelMethods):
    def get_dropout_mask(self, shape: tuple[int, ...], drop: float | None) -> Array:
        device = self._device
        rate = 0.0 if drop is None else real_number("drop", drop)
        if rate != rate:
            raise ValueError(f"drop must be a rate from 0 to 1, got {rate}")
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        mask = device.empty(tuple([whole_number("shape", size, 0) for size in sizes]), F32)
        launch = flat_launch(ceil_div(mask.size, 4 * _PACKS))
        device.launch(("dropout", "dropout_mask", _PACKS), *launch, mask, mask.size, *draw(rate))
        return mask
