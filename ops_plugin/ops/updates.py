"""The ops that thinc's optimizer calls on each parameter."""

from ..device.array_types import Array
from ..device.base import Device
from .support.checks import (
    F64,
    are_plain,
    as_floats,
    floats,
    non_negative,
    promote,
    real_number,
    require_floats,
    require_shape,
    require_writable,
)
from .support.elementwise import map_dense, map_views, output_for, write_back
from .support.grid import THREADS, ceil_div, flat_launch, pack_size
from .support.mixin import KernelMethods
from .support.views import as_matrices

# Every block of the second launch reads a sum from every block of the first.
_CLIP_BLOCKS_PER_MULTIPROCESSOR = 6


def average_rate(t: float, max_decay: float = 0.9999) -> float:
    """How far the t-th update moves a running average."""
    return 1 - min((1 + t) / (10 + t), max_decay)


def _square_sums(device: Device, X: Array) -> tuple[Array, int]:
    """The partial sums of `sum_squares`, and the pack size that it used."""
    V = pack_size(X.size, X)
    blocks = min(ceil_div(X.size, V * THREADS), device.multiprocessors * _CLIP_BLOCKS_PER_MULTIPROCESSOR)
    squares = device.empty((blocks, 2), F64)
    device.launch(("updates", "sum_squares", X.dtype, V, THREADS), (blocks,), (THREADS,), squares, X, X.size)
    return squares, V


def sum_of_squares(device: Device, X: Array) -> float:
    return float(device.download(_square_sums(device, X)[0])[:, 0].sum())


def _adam(device: Device, targets: tuple[Array, ...], *settings: float) -> None:
    size, dtype, dense = targets[0].size, targets[0].dtype, list(targets)
    has_one_dtype = all([target.dtype == dtype for target in targets])
    if not (has_one_dtype and all(map(device.is_dense, targets))):
        if has_one_dtype and (views := as_matrices(device, *targets, in_any_order=True)):
            return device.launch(
                ("updates", "adam_on_views", dtype), *flat_launch(size), size, *views, *settings
            )
        dense = promote(device, *map(device.dense, targets))
    V = pack_size(size, dense[0])
    device.launch(("updates", "adam", dense[0].dtype, V), *flat_launch(size // V), *dense, size, *settings)
    for target, result in zip(targets, dense, strict=True):
        write_back(device, target, result)


class UpdateMethods(KernelMethods):
    def adam(
        self,
        weights: Array,
        gradient: Array,
        mom1: Array,
        mom2: Array,
        beta1: float,
        beta2: float,
        eps: float,
        learn_rate: float,
        mod_rate: float = 1.0,
    ) -> tuple[Array, Array, Array, Array]:
        device = self._device
        targets = {"weights": weights, "gradient": gradient, "mom1": mom1, "mom2": mom2}
        for name, target in targets.items():
            require_floats(device, name, target)
            require_shape(name, target, "weights", weights.shape)
            require_writable(name, target)
        rates = 1 - real_number("beta1", beta1), 1 - real_number("beta2", beta2)
        factors = (
            real_number("eps", eps),
            real_number("learn_rate", learn_rate),
            real_number("mod_rate", mod_rate),
        )
        arrays = weights, gradient, mom1, mom2
        _adam(device, arrays, *rates, *factors)
        return arrays

    def clip_gradient(self, gradient: Array, threshold: float) -> Array:
        device = self._device
        X, threshold = floats(device, "gradient", gradient), non_negative("threshold", threshold)
        require_writable("gradient", gradient)
        squares, V = _square_sums(device, X)
        launch = (len(squares),), (THREADS,)
        device.launch(
            ("updates", "clip_gradient", X.dtype, V, THREADS), *launch, X, squares, X.size, threshold
        )
        return write_back(device, gradient, X)

    def update_averages(self, ema: Array, weights: Array, t: int, max_decay: float = 0.9999) -> None:
        device = self._device
        rate = average_rate(non_negative("t", t), real_number("max_decay", max_decay))
        averages = ema
        if not are_plain(device, ema, weights):
            require_floats(device, "ema", ema)
            weights = as_floats(device, "weights", weights)
            require_shape("weights", weights, "ema", ema.shape)
            kernel, has_one_dtype = ("updates", "update_averages", ema.dtype), ema.dtype == weights.dtype
            if has_one_dtype and map_views(device, kernel, (ema, weights), "ema", (rate,)) is not None:
                return
            averages, weights = promote(device, device.dense(ema), device.dense(weights))
        out = output_for(device, "ema", ema, averages, weights)
        map_dense(device, ("updates", "update_averages", out.dtype), out, (averages, weights), (rate,))
        write_back(device, ema, out)
