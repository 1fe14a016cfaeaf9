"""thinc's own `alloc` and `reshape`, for shapes that hold a scalar on the device.

thinc's LSTM passes one. NumPy takes its own scalars for sizes, and CuPy does not. Each of thinc's typed
forms, such as `alloc2f`, ends in one of these two methods.
"""

from collections.abc import Iterable, Sequence
from typing import SupportsInt

from numpy.typing import DTypeLike

from ..device.array_types import Array, Shape
from .support.checks import whole_number
from .support.mixin import KernelMethods

Sizes = SupportsInt | Sequence[SupportsInt]


def host_shape(sizes: Sizes) -> Shape:
    # Layers allocate and reshape at every call, so the usual shape is passed on as it is.
    if type(sizes) is tuple:
        for size in sizes:
            if type(size) is not int:
                break
        else:
            return sizes
    # An array of no dimensions counts as iterable, but is one size.
    is_sequence = getattr(sizes, "shape", None) != ()
    each_size = sizes if is_sequence and isinstance(sizes, Iterable) else [sizes]
    return tuple([whole_number("shape", size) for size in each_size])


class ShapeMethods(KernelMethods):
    def alloc(self, shape: Sizes, *, dtype: DTypeLike | None = "float32", zeros: bool = True) -> Array:
        # In a backend, thinc's class comes after this one.
        return super().alloc(host_shape(shape), dtype=dtype, zeros=zeros)  # type: ignore[misc]

    def reshape(self, array: Array, shape: Sizes) -> Array:
        return array.reshape(host_shape(shape))
