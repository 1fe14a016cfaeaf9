"""Checks arguments, and brings them into the form that kernels take."""

import operator
from typing import Any, SupportsFloat

import numpy

from ...device.array_types import Array, EitherArray, Integers
from ...device.base import Device

F32, F64, I32, I64 = (numpy.dtype(name) for name in ("float32", "float64", "int32", "int64"))
_FLOATS = {numpy.dtype("float16"), F32, F64}


def is_float(dtype: numpy.dtype) -> bool:
    # bfloat16 comes from ml_dtypes, which need not be installed.
    return dtype in _FLOATS or dtype.name == "bfloat16"


def require_array(device: Device, name: str, array: Array, ndim: int | None = None) -> None:
    if not isinstance(array, device.array_type):
        kind = f"{type(array).__module__}.{type(array).__name__}".removeprefix("builtins.")
        raise TypeError(
            f"{name} must be a {device.xp.__name__} array, got a {kind}: convert it with ops.asarray"
        )
    require_ndim(name, array, ndim)


def require_ndim(name: str, array: EitherArray, ndim: int | None) -> None:
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must have {ndim} dimensions, got shape {array.shape}")


def require_floats(device: Device, name: str, array: Array, ndim: int | None = None) -> None:
    if type(array) is device.array_type and array.dtype in _FLOATS and (ndim is None or array.ndim == ndim):
        return
    require_array(device, name, array, ndim)
    if not is_float(array.dtype):
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, got {array.dtype}")


def require_real(device: Device, name: str, array: Array) -> None:
    require_array(device, name, array)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise TypeError(f"{name} must hold floats, integers or booleans, got {array.dtype}")


def require_numbers(device: Device, name: str, array: Array) -> None:
    require_array(device, name, array)
    if array.dtype.kind not in "iu" and not is_float(array.dtype):
        raise TypeError(f"{name} must hold floats or integers, got {array.dtype}")


def as_floats(device: Device, name: str, array: Array, dtype: numpy.dtype = F64) -> Array:
    """Floats as they are. Integers and booleans become `dtype`, by default the one that NumPy gives them."""
    if type(array) is device.array_type and array.dtype in _FLOATS:
        return array
    require_real(device, name, array)
    return array if is_float(array.dtype) else device.cast(device.dense(array), dtype)


def floats(device: Device, name: str, array: Array, ndim: int | None = None) -> Array:
    """A dense float array."""
    if ndim is not None or type(array) is not device.array_type or array.dtype not in _FLOATS:
        require_floats(device, name, array, ndim)
    return device.dense(array)


def are_plain(device: Device, first: Array, second: Array) -> bool:
    """The usual case, which needs no other check: dense floats of one shape and dtype."""
    return (
        type(first) is type(second) is device.array_type
        and (dtype := first.dtype) == second.dtype
        and is_float(dtype)
        and first.shape == second.shape
        and device.is_dense(first)
        and device.is_dense(second)
    )


def on_host(device: Device, values: Integers) -> Integers:
    return device.download(values) if isinstance(values, device.array_type) else values


def host_array(device: Device, values: Any) -> numpy.ndarray:
    """The values as a NumPy array, from either side."""
    return numpy.asarray(on_host(device, values))


def host_integers(name: str, values: Integers, ndim: int | None = None) -> numpy.ndarray:
    try:
        array = numpy.asarray(values)
    except TypeError:
        # NumPy cannot read a list of scalars that are on the device.
        array = numpy.array([whole_number(f"each of {name}", value) for value in values])
    if array.size == 0 and array.dtype.kind == "f":
        array = array.astype(I64)
    _require_integers(name, array, ndim)
    return array


def integers(device: Device, name: str, values: Integers, ndim: int | None = None) -> Array:
    """A dense integer array on the device, from either side."""
    if not isinstance(values, device.array_type):
        return device.upload(host_integers(name, values, ndim))
    _require_integers(name, values, ndim)
    return device.dense(values)


def integers_in_any_layout(device: Device, name: str, values: Integers, ndim: int | None = None) -> Array:
    """The same, but a view on the device is not copied."""
    if not isinstance(values, device.array_type):
        return integers(device, name, values, ndim)
    _require_integers(name, values, ndim)
    return values


def outside(values: Integers, low: int, high: int | numpy.ndarray) -> int | None:
    """One of these host integers that is not in [low, high), if there is one."""
    values = numpy.asarray(values)
    strays = values[(values < low) | (values >= high)]
    return int(strays[0]) if strays.size else None


def _require_integers(name: str, array: EitherArray, ndim: int | None) -> None:
    if array.dtype.kind not in "iu" or not array.dtype.isnative:
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    require_ndim(name, array, ndim)


def _as_int(value: Any) -> int:
    if isinstance(value, float | numpy.floating) and value % 1 == 0:
        return int(value)
    # A scalar on the device, such as `lengths.sum()`, is no index as NumPy's are. Reading it is a wait.
    if getattr(value, "shape", None) == () and getattr(value.dtype, "kind", None) in ("i", "u"):
        return int(value)
    return operator.index(value)


def whole_number(name: str, value: object, minimum: int | None = None) -> int:
    try:
        number = value if type(value) is int else _as_int(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, got {value!r}") from None
    if minimum is not None and number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}")
    return number


def real_number(name: str, value: SupportsFloat) -> float:
    if type(value) is float:
        return value
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def non_negative(name: str, value: SupportsFloat) -> float:
    number = real_number(name, value)
    if not number >= 0:
        raise ValueError(f"{name} must not be negative, got {number}")
    return number


def positive(name: str, value: SupportsFloat) -> float:
    number = real_number(name, value)
    if not number > 0:
        raise ValueError(f"{name} must be above zero, got {number}")
    return number


def require_shape(name: str, array: EitherArray, other_name: str, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(
            f"arrays have incompatible shapes: {name} is {array.shape} and {other_name} is {shape}"
        )


def require_writable(name: str, array: Array) -> None:
    strides = array.strides
    if (
        0 in strides
        and array.size
        and any(s == 0 and n > 1 for s, n in zip(strides, array.shape, strict=True))
    ):
        raise ValueError(f"cannot write to {name}: it is a broadcast view, with strides {strides}")
    if not getattr(array.flags, "writeable", True):
        raise ValueError(f"cannot write to {name}: it is read-only")


def common_dtype(*arrays: EitherArray) -> numpy.dtype:
    dtypes = {array.dtype for array in arrays}
    # The two 16-bit floats meet in float32, so the widest computing dtype is always the answer.
    return dtypes.pop() if len(dtypes) == 1 else F64 if F64 in dtypes else F32


def promote(device: Device, *arrays: Array) -> list[Array]:
    """Dense arrays in their common dtype."""
    dtype = common_dtype(*arrays)
    return [device.cast(array, dtype) for array in arrays]


def cast(array: Any, dtype: numpy.dtype) -> Any:
    """For an array of any backend. Code that has a `Device` calls its `cast`, so that the work is counted."""
    return array if array.dtype == dtype else array.astype(dtype)


def wide(dtype: numpy.dtype) -> numpy.dtype:
    """The dtype in which kernels compute values stored as `dtype`."""
    return F64 if dtype == F64 else F32


def bits_of(dtype: numpy.dtype) -> str:
    """The kernel type that carries values of this dtype unchanged."""
    if dtype.itemsize > 8:
        raise TypeError(f"arrays must have items of at most 8 bytes, got {dtype}")
    return f"u{8 * dtype.itemsize}"


def axis_of(array: EitherArray, axis: int) -> int:
    return axis_in(array.shape, whole_number("axis", axis))


def axis_in(shape: tuple[int, ...], axis: int) -> int:
    if not -(ndim := len(shape)) <= axis < ndim:
        raise ValueError(f"axis {axis} is out of range for shape {shape}")
    return axis % ndim


def matching_floats(device: Device, **arrays: Array) -> list[Array]:
    """Two dense float arrays of one shape, in their common dtype."""
    (first_name, first), (second_name, second) = arrays.items()
    if are_plain(device, first, second):
        return [first, second]
    first, second = floats(device, first_name, first), floats(device, second_name, second)
    require_shape(second_name, second, first_name, first.shape)
    return [first, second] if first.dtype == second.dtype else promote(device, first, second)
