"""Activations. The mathematics is in kernels/activations.cuh."""

from ..device.base import Array
from .base import KernelMethods
from .checks import floats, promote, real_number, require_floats, require_shape
from .elementwise import launch_map, output_for, write_back

_HARD_SIGMOID = (0.2, 0.5, 0.0, 1.0)
_HARD_TANH = (1.0, 0.0, -1.0, 1.0)
_HARD_SWISH = (2.5, 1 / 5)
_HARD_SWISH_MOBILENET = (3.0, 1 / 6)
_DOUBLES = [("double",) * count for count in range(5)]


def _numbers(**parameters: float) -> tuple[float, ...]:
    return tuple(
        [value if type(value) is float else real_number(name, value) for name, value in parameters.items()]
    )


class ActivationMethods(KernelMethods):
    def _activate(self, struct: str, X: Array, inplace: bool, parameters: tuple[float, ...] = ()) -> Array:
        device = self._device
        x = floats(device, "X", X)
        dtype = x.dtype
        Y = output_for(device, "X", X, x) if inplace else device.empty(x.shape, dtype)
        kernel = ("activations", "activate", struct, dtype, *_DOUBLES[len(parameters)])
        launch_map(device, kernel, Y, x, x.size, *parameters)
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
        dy, x = floats(device, "dY", dY), floats(device, name, X)
        require_shape("dY", dy, name, x.shape)
        if dy.dtype != x.dtype:
            dy, x = promote(dy, x)
        dX = output_for(device, "dY", dY, dy, x) if inplace else device.empty(x.shape, x.dtype)
        kernel = ("activations", "backprop_activate", struct, x.dtype, *_DOUBLES[len(parameters)])
        launch_map(device, kernel, dX, dy, x, x.size, *parameters)
        return write_back(device, dY, dX) if inplace else dX

    def relu(self, X: Array, inplace: bool = False) -> Array:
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
        line = _numbers(slope=slope, offset=offset, min_val=min_val, max_val=max_val)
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
        line = _numbers(slope=slope, offset=offset, min_val=min_val, max_val=max_val)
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
        return self._activate("HardSwish", X, inplace, _HARD_SWISH)

    def backprop_hard_swish(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("HardSwish", dY, X, inplace, _HARD_SWISH)

    def hard_swish_mobilenet(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("HardSwish", X, inplace, _HARD_SWISH_MOBILENET)

    def backprop_hard_swish_mobilenet(self, dY: Array, X: Array, inplace: bool = False) -> Array:
        return self._backprop("HardSwish", dY, X, inplace, _HARD_SWISH_MOBILENET)

    def swish(self, X: Array, inplace: bool = False) -> Array:
        return self._activate("Swish", X, inplace)

    def backprop_swish(self, dY: Array, X: Array, Y: Array, inplace: bool = False) -> Array:
        # Recomputing from X is cheaper than reading Y, and stays exact for large X.
        require_floats(self._device, "Y", Y)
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
