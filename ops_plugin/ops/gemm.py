"""Matrix products."""

from ..device.arrays import Array
from ..device.base import ALIGNMENT, Device
from .support.base import KernelMethods
from .support.checks import (
    floats,
    overlap,
    promote,
    require_floats,
    require_shape,
    require_writable,
    wide,
)
from .support.elementwise import write_back


def matmul(
    device: Device,
    a: Array,
    b: Array,
    *,
    trans_a: bool = False,
    trans_b: bool = False,
    out: Array | None = None,
    accumulate: bool = False,
    tf32: bool = False,
) -> Array:
    """Unchecked, for contiguous float32 or float64 matrices. `out` may have any shape of its size."""
    (a_rows, a_columns), (b_rows, b_columns) = a.shape, b.shape
    m, k = (a_columns, a_rows) if trans_a else (a_rows, a_columns)
    n = b_rows if trans_b else b_columns
    if out is None:
        out = device.empty((m, n), a.dtype)
    if m and n and k:
        address = device.address
        left, right = (address(a), a_columns, trans_a), (address(b), b_columns, trans_b)
        device.gemm(a.dtype, m, n, k, (address(out), n, False), left, right, accumulate, tf32)
    elif m and n and not accumulate:
        device.assign(out, device.zeros(out.shape, out.dtype))
    return out


class GemmMethods(KernelMethods):
    def gemm(
        self, x: Array, y: Array, out: Array | None = None, trans1: bool = False, trans2: bool = False
    ) -> Array:
        device = self._device
        for name, array in (("x", x), ("y", y)):
            if not isinstance(array, device.array_type):
                raise ValueError(
                    f"{name} is a {type(array).__name__} on the host: convert it with ops.asarray"
                )
        a, b = promote(device, floats(device, "x", x, 2), floats(device, "y", y, 2))
        (m, k), (inner, n) = a.shape[:: -1 if trans1 else 1], b.shape[:: -1 if trans2 else 1]
        if k != inner:
            raise ValueError(f"cannot multiply x, {x.shape}, and y, {y.shape}, with {trans1=} and {trans2=}")
        dtype, target = a.dtype, None
        a, b = device.cast(a, wide(dtype)), device.cast(b, wide(dtype))
        if out is not None:
            require_floats(device, "out", out)
            require_shape("out", out, "the product", (m, n))
            require_writable("out", out)
            is_usable = (
                out.dtype == a.dtype and device.is_contiguous(out) and device.address(out) % ALIGNMENT == 0
            )
            target = (
                out if is_usable and not overlap(device, out, a) and not overlap(device, out, b) else None
            )
        product = matmul(device, a, b, trans_a=bool(trans1), trans_b=bool(trans2), out=target)
        return device.cast(product, dtype) if out is None else write_back(device, out, product)
