"""thinc's own `alloc` and `reshape`, for shapes that hold a scalar on the device.

thinc's LSTM passes one. NumPy takes its own scalars for sizes, and CuPy does not. Each of thinc's typed
forms, such as `alloc2f`, ends in one of these two methods.
"""

from collections.abc import Iterable, Sequence
from typing import SupportsInt

from numpy.typing import DTypeLike

from ..device.arrays import Array, Shape
from .support.base import KernelMethods
from .support.checks import whole_number

Sizes = SupportsInt | Sequence[SupportsInt]


def host_shape(sizes: Sizes) -> Shape:
    if type(sizes) is not tuple:
        sizes = tuple(sizes) if isinstance(sizes, Iterable) and getattr(sizes, "ndim", 1) else (sizes,)
    # Layers allocate and reshape at every call, so the usual shape is passed on as it is.
    for size in sizes:
        if type(size) is not int:
            return tuple([whole_number("shape", size) for size in sizes])
    return sizes


class ShapeMethods(KernelMethods):
    def alloc(self, shape: Sizes, *, dtype: DTypeLike | None = "float32", zeros: bool = True) -> Array:
        # In a backend, thinc's class comes after this one.
        return super().alloc(host_shape(shape), dtype=dtype, zeros=zeros)  # type: ignore[misc]

    def reshape(self, array: Array, shape: Sizes) -> Array:
        return array.reshape(host_shape(shape))
