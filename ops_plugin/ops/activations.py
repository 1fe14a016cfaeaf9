"""Activations. The mathematics is in kernels/activations.cuh."""

from ..device.array_types import Array
from ..device.source import Kernel
from .support.checks import (
    are_plain,
    as_floats,
    non_negative,
    promote,
    real_number,
    require_floats,
    require_real,
    require_shape,
    require_writable,
)
from .support.elementwise import map_dense, map_views, output_for, write_back
from .support.mixin import KernelMethods
from .thresholds import backprop_threshold_integers, holds_integers, threshold_integers

_HARD_SIGMOID = (0.2, 0.5, 0.0, 1.0)
_HARD_TANH = (1.0, 0.0, -1.0, 1.0)
HARD_SWISH = (2.5, 1 / 5)
HARD_SWISH_MOBILENET = (3.0, 1 / 6)
_DOUBLES = [("double",) * count for count in range(5)]


def _numbers(names: str, *values: float) -> tuple[float, ...]:
    """The names come in one string, since keyword arguments would cost a small call a tenth of its Python."""
    for value in values:
        if type(value) is not float:
            return tuple(map(real_number, names.split(), values))
    return values


def softplus_parameters(beta: float, threshold: float) -> tuple[float, ...]:
    beta, threshold = _numbers("beta threshold", beta, threshold)
    if beta == 0:
        raise ValueError(f"beta must not be zero, got {beta}")
    return beta, 1 / beta, threshold


class ActivationMethods(KernelMethods):
    def _activate(
        self, struct: str, X: Array, inplace: bool, parameters: tuple[float, ...] = (), name: str = "X"
    ) -> Array:
        device = self._device
        if inplace:
            require_floats(device, name, X)
        X = as_floats(device, name, X)
        dtype = X.dtype
        kernel: Kernel = ("activations", "activate", struct, dtype) + _DOUBLES[len(parameters)]
        x = X
        if not device.is_dense(X):
            if (Y := map_views(device, kernel, (X,), name if inplace else None, parameters)) is not None:
                return Y
            x = device.dense(X)
        Y = output_for(device, name, X, x) if inplace else device.empty(x.shape, dtype)
        map_dense(device, kernel, Y, (x,), parameters)
        return write_back(device, X, Y) if inplace else Y

    def _backprop(
        self,
        struct: str,
        dY: Array,
        X: Array,
        inplace: bool,
        parameters: tuple[float, ...] = (),
        name: str = "X",
    ) -> Array:
        device = self._device
        if inplace:
            require_floats(device, "dY", dY)
        dy, x = as_floats(device, "dY", dY), as_floats(device, name, X)
        shape = x.shape
        if dy.shape != shape:
            require_shape("dY", dy, name, shape)
        if dy.dtype != x.dtype:
            dy, x = promote(device, device.dense(dy), device.dense(x))
        kernel: Kernel = ("activations", "backprop_activate", struct, x.dtype) + _DOUBLES[len(parameters)]
        if not (device.is_dense(dy) and device.is_dense(x)):
            if (dX := map_views(device, kernel, (dy, x), "dY" if inplace else None, parameters)) is not None:
                return dX
            dy, x = device.dense(dy), device.dense(x)
        dX = output_for(device, "dY", dY, dy, x) if inplace else device.empty(shape, x.dtype)
        map_dense(device, kernel, dX, (dy, x), parameters)
        return write_back(device, dY, dX) if inplace else dX

    def relu(self, X: Array, inplace: bool = False) -> Array:
        if holds_integers(X):
            return threshold_integers(self._device, X, 0, 0, inplace)
        return self._activate("Relu", X, inplace)

    def backprop_relu(self, dY: Array, Y: Array, inplace: bool = False) -> Array:
        return self._backprop("Relu", dY, Y, inplace, name="Y")

    def clipped_linear(
        self,
        X: Array,
        slope: float = 1.0,
        offset: float = 0.0,
        min_val: float = 0.0,
        max_val: float = 1.0,
        inplace: bool = False,
    ) -> Array:
        line = _numbers("slope offset min_val max_val", slope, offset, min_val, max_val)
        return self._activate("ClippedLinear", X, inplace, line)

    def backprop_clipped_linear(
        self,
        dY: Array,
        X: Array,
        slope: float = 1.0,
        offset: float = 0.0,
        min_val: float = 0.0,
        max_val: float = 1.0,
        inplace: bool = False,
    ) -> Array:
        line = _numbers("slope offset min_val max_val", slope, offset, min_val, max_val)
        return self._backprop("ClippedLinear", dY, X, inplace, line)

    def relu_k(self, X: Array, n: float = 6.0, inplace: bool = False) -> Array:
        return self._activate("ClippedLinear", X, inplace, (1.0, 0.0, 0.0, real_number("n", n)))

    def backprop_relu_k(self, dY: Array, X: Array, n: float = 6.0, inplace: bool = False) -> Array:
        return self._backprop("ClippedLinear", dY, X, inplace, (1.0, 0.0, 0.0, real_number("n", n)))

    def hard_sigmoid(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("ClippedLinear", X, inplace, _HARD_SIGMOID)

    def backprop_hard_sigmoid(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("ClippedLinear", dY, X, inplace, _HARD_SIGMOID)

    def hard_tanh(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("ClippedLinear", X, inplace, _HARD_TANH)

    def backprop_hard_tanh(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("ClippedLinear", dY, X, inplace, _HARD_TANH)

    def hard_swish(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("HardSwish", X, inplace, HARD_SWISH)

    def backprop_hard_swish(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("HardSwish", dY, X, inplace, HARD_SWISH)

    def hard_swish_mobilenet(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("HardSwish", X, inplace, HARD_SWISH_MOBILENET)

    def backprop_hard_swish_mobilenet(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("HardSwish", dY, X, inplace, HARD_SWISH_MOBILENET)

    def swish(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("Swish", X, inplace)

    def backprop_swish(self, dY: Array, X: Array, Y: Array, inplace: bool = False) -> Array:
        # Recomputing from X is cheaper than reading Y, and stays exact for large X.
        device = self._device
        if not are_plain(device, X, Y):
            require_real(device, "Y", Y)
            require_shape("Y", Y, "X", getattr(X, "shape", Y.shape))
        return self._backprop("Swish", dY, X, inplace)

    def gelu(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("Gelu", X, inplace)

    def backprop_gelu(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("Gelu", dY, X, inplace)

    def mish(self, X: Array, threshold: float = 20.0, inplace: bool = False) -> Array:
        return self._activate("Mish", X, inplace, (real_number("threshold", threshold),))

    def backprop_mish(self, dY: Array, X: Array, threshold: float = 20.0, inplace: bool = False) -> Array:
        return self._backprop("Mish", dY, X, inplace, (real_number("threshold", threshold),))

    def dish(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("Dish", X, inplace)

    def backprop_dish(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("Dish", dY, X, inplace)

    def gelu_approx(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("GeluApprox", X, inplace)

    def backprop_gelu_approx(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("GeluApprox", dY, X, inplace)

    def sigmoid(self, X: Array, *, inplace: bool = False) -> Array:
        return self._activate("Sigmoid", X, inplace)

    def backprop_sigmoid(self, dY: Array, Y: Array, *, inplace: bool = False) -> Array:
        # Unlike its siblings, thinc's overwrites Y.
        if inplace:
            require_floats(self._device, "Y", Y)
            require_writable("Y", Y)
        dX = self._backprop("SigmoidSlope", dY, Y, False, name="Y")
        return write_back(self._device, Y, dX) if inplace else dX

    def dsigmoid(self, Y: Array, *, inplace: bool = False) -> Array:
        return self._activate("SigmoidSlope", Y, inplace, name="Y")

    def dtanh(self, Y: Array, *, inplace: bool = False) -> Array:
        return self._activate("TanhSlope", Y, inplace, name="Y")

    def leaky_relu(self, X: Array, slope: float = 0.01, inplace: bool = False) -> Array:
        return self._activate("LeakyRelu", X, inplace, (real_number("slope", slope),))

    def backprop_leaky_relu(self, dY: Array, X: Array, slope: float = 0.01, inplace: bool = False) -> Array:
        return self._backprop("LeakyRelu", dY, X, inplace, (real_number("slope", slope),))

    def elu(
        self,
        X: Array,
        alpha: float = 1.0,
        scale: float = 1.0,
        input_scale: float = 1.0,
        inplace: bool = False,
    ) -> Array:
        return self._activate(
            "Elu", X, inplace, _numbers("alpha scale input_scale", alpha, scale, input_scale)
        )

    def backprop_elu(
        self,
        dY: Array,
        X: Array,
        alpha: float = 1.0,
        scale: float = 1.0,
        input_scale: float = 1.0,
        inplace: bool = False,
    ) -> Array:
        return self._backprop(
            "Elu", dY, X, inplace, _numbers("alpha scale input_scale", alpha, scale, input_scale)
        )

    def softplus(self, X: Array, beta: float = 1.0, threshold: float = 20.0, inplace: bool = False) -> Array:
        return self._activate("Softplus", X, inplace, softplus_parameters(beta, threshold))

    def backprop_softplus(
        self, dY: Array, X: Array, beta: float = 1.0, threshold: float = 20.0, inplace: bool = False
    ) -> Array:
        return self._backprop("Softplus", dY, X, inplace, softplus_parameters(beta, threshold))

    def hard_shrink(self, X: Array, lambd: float = 0.5, inplace: bool = False) -> Array:
        return self._activate("HardShrink", X, inplace, (real_number("lambd", lambd),))

    def backprop_hard_shrink(self, dY: Array, X: Array, lambd: float = 0.5, inplace: bool = False) -> Array:
        return self._backprop("HardShrink", dY, X, inplace, (real_number("lambd", lambd),))

    def soft_shrink(self, X: Array, lambd: float = 0.5, inplace: bool = False) -> Array:
        return self._activate("SoftShrink", X, inplace, (non_negative("lambd", lambd),))

    def backprop_soft_shrink(self, dY: Array, X: Array, lambd: float = 0.5, inplace: bool = False) -> Array:
        return self._backprop("SoftShrink", dY, X, inplace, (non_negative("lambd", lambd),))

    def threshold(self, X: Array, threshold: float, value: float, inplace: bool = False) -> Array:
        if holds_integers(X):
            return threshold_integers(self._device, X, threshold, value, inplace)
        return self._activate("Threshold", X, inplace, _numbers("threshold value", threshold, value))

    def backprop_threshold(
        self, dY: Array, X: Array, threshold: float, value: float, inplace: bool = False
    ) -> Array:
        if holds_integers(X):
            return backprop_threshold_integers(self._device, dY, X, threshold, inplace)
        return self._backprop("Threshold", dY, X, inplace, _numbers("threshold value", threshold, value))
