"""Matrix products."""

import numpy

from ..device.array_types import Array
from ..device.base import ALIGNMENT, Device, Matrix
from .support.checks import F32, F64, common_dtype, require_floats, require_shape, require_writable
from .support.elementwise import write_back
from .support.mixin import KernelMethods
from .support.views import may_overlap

# What `Device.gemm` takes. bfloat16 is left out, since cards before sm_80 cannot multiply it.
_MULTIPLIED = {numpy.dtype("float16"), F32, F64}
# cuBLAS takes the step between rows as a 32-bit integer.
_LONGEST_STEP = 2**31 - 1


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
    """Unchecked, for float32 or float64. Only `a` may be a view. `out` may have any shape of its size."""
    (a_rows, a_columns), (b_rows, b_columns) = a.shape, b.shape
    m, k = (a_columns, a_rows) if trans_a else (a_rows, a_columns)
    n = b_rows if trans_b else b_columns
    if out is None:
        out = device.empty((m, n), a.dtype)
    if m and n and k:
        address = device.address
        (a, left), right = factor(device, a, a.dtype, trans_a), (address(b), b_columns, trans_b)
        device.gemm(a.dtype, m, n, k, (address(out), n, False), left, right, accumulate, tf32)
    elif m and n and not accumulate:
        device.assign(out, device.zeros(out.shape, out.dtype))
    return out


def _stored_matrix(device: Device, array: Array, transposed: bool) -> Matrix | None:
    """A factor as it lies in memory, if its rows or its columns are runs of adjacent values."""
    address, itemsize, (rows, columns) = device.address(array), array.itemsize, array.shape
    if device.is_contiguous(array):
        return None if address % itemsize else (address, columns, transposed)
    row_bytes, column_bytes = array.strides
    if column_bytes != itemsize:
        rows, columns, row_bytes, column_bytes = columns, rows, column_bytes, row_bytes
        transposed = not transposed
    step = row_bytes // itemsize
    # Tensor cores need aligned rows, and gain more than a copy costs.
    alignment = ALIGNMENT if itemsize == 2 and step != columns else itemsize
    is_usable = column_bytes == itemsize and columns <= step <= _LONGEST_STEP
    return (address, step, transposed) if is_usable and (address | row_bytes) % alignment == 0 else None


def factor(device: Device, array: Array, dtype: numpy.dtype, transposed: bool) -> tuple[Array, Matrix]:
    """A factor in this dtype, and the array that holds it. It is copied only if it has to be."""
    if array.dtype == dtype and (matrix := _stored_matrix(device, array, transposed)):
        return array, matrix
    array = device.cast(device.dense(array), dtype)
    return array, (device.address(array), array.shape[1], transposed)


def _can_receive(device: Device, out: Array, x: Array, y: Array) -> bool:
    if out.dtype != x.dtype or not device.is_contiguous(out) or device.address(out) % out.itemsize:
        return False
    return not may_overlap(device, out, x) and not may_overlap(device, out, y)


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
            require_floats(device, name, array, 2)
        (m, k), (inner, n) = x.shape[::-1] if trans1 else x.shape, y.shape[::-1] if trans2 else y.shape
        if k != inner:
            raise ValueError(f"cannot multiply x, {x.shape}, and y, {y.shape}, with {trans1=} and {trans2=}")
        if out is not None:
            require_floats(device, "out", out)
            require_shape("out", out, "the product", (m, n))
            require_writable("out", out)
        result_dtype = x.dtype if x.dtype == y.dtype else common_dtype(x, y)
        # A product for a wider `out` is not rounded to 16 bits on the way.
        needs_widening = out is not None and result_dtype.itemsize == 2 and out.dtype != result_dtype
        dtype = result_dtype if result_dtype in _MULTIPLIED and not needs_widening else F32
        if m and n and k:
            x, left = factor(device, x, dtype, bool(trans1))
            y, right = factor(device, y, dtype, bool(trans2))
            product = (
                out if out is not None and _can_receive(device, out, x, y) else device.empty((m, n), dtype)
            )
            device.gemm(dtype, m, n, k, (device.address(product), n, False), left, right)
        else:
            product = device.zeros((m, n), dtype)
        return device.cast(product, result_dtype) if out is None else write_back(device, out, product)
