"""The strict emulator's array. It hides a NumPy array, and allows what `cupy.ndarray` allows.

It is stricter than CuPy in two ways, both of which would hide a mistake on a card: an index array that is out
of range does not wrap around, and a broadcast view cannot be written to.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

import numpy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from ..array_types import Shape
from .counting import COUNTS, count_stray_launch, count_wait

_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_HOST_SEQUENCES = numpy.ndarray, list, tuple


@dataclass(frozen=True)
class Flags:
    """CuPy has no flags but these."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool

    def __getitem__(self, name: str) -> bool:
        return getattr(self, name.lower())


def _attribute(name: str) -> Any:
    return property(lambda array: getattr(array._values, name))


def _method(name: str) -> Callable[..., Any]:
    """A method whose array arguments must be on the device."""
    return lambda *arguments, **options: run(getattr(numpy.ndarray, name), arguments, options)


def _shape_method(name: str) -> Callable[..., Any]:
    """A method that takes host values only, so NumPy refuses a device scalar as CuPy does."""

    def method(array: "DeviceArray", *arguments: object, **options: object) -> Any:
        return run(lambda values: getattr(values, name)(*arguments, **options), (array,), {})

    return method


def _downloading(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda array, *arguments: convert(array.get(), *arguments)


class DeviceArray(NDArrayOperatorsMixin):
    """Like CuPy's, it has no `__index__` and no buffer, and its scalars are arrays of no dimensions."""

    __slots__ = ("_values", "base", "__weakref__")
    __array_priority__ = 100
    _values: numpy.ndarray
    base: "DeviceArray | None"

    def __init__(self, shape: Shape | int, dtype: DTypeLike = float, order: Any = "C") -> None:
        """Filled with ones (NaN, or -1), so that reading what was never written shows."""
        self._values, self.base = _supported(numpy.empty(shape, dtype, order)), None
        self._values.ravel("K").view(numpy.uint8).fill(0xFF)

    shape, strides, dtype, ndim = map(_attribute, ("shape", "strides", "dtype", "ndim"))
    size, itemsize, nbytes = map(_attribute, ("size", "itemsize", "nbytes"))

    reshape, transpose, swapaxes = map(_shape_method, ("reshape", "transpose", "swapaxes"))
    squeeze, ravel, flatten, view = map(_shape_method, ("squeeze", "ravel", "flatten", "view"))
    astype, copy, repeat, diagonal = map(_shape_method, ("astype", "copy", "repeat", "diagonal"))

    sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
    max, min, argmax, argmin, all, any = map(_method, ("max", "min", "argmax", "argmin", "all", "any"))
    cumsum, cumprod, clip, round, dot = map(_method, ("cumsum", "cumprod", "clip", "round", "dot"))
    sort, partition, argpartition, trace = map(_method, ("sort", "partition", "argpartition", "trace"))

    tolist = _downloading(numpy.ndarray.tolist)
    item = _downloading(numpy.ndarray.item)
    tobytes = _downloading(numpy.ndarray.tobytes)
    __bool__ = _downloading(bool)
    __int__ = _downloading(int)
    __float__ = _downloading(float)
    __repr__ = _downloading(repr)
    __str__ = _downloading(str)
    __format__ = _downloading(format)

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    @property
    def flags(self) -> Flags:
        return Flags(self._values.flags.c_contiguous, self._values.flags.f_contiguous, self.base is None)

    def get(self, stream: object = None, order: Any = "C") -> numpy.ndarray:
        count_wait()
        return self._values.copy(order)

    def set(self, array: numpy.ndarray, stream: object = None) -> None:
        if not isinstance(array, numpy.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"only a NumPy array of {self.dtype} can be copied to this array")
        if array.shape != self.shape:
            raise ValueError(f"cannot copy an array of shape {array.shape} to one of shape {self.shape}")
        COUNTS["uploads"] += 1
        self._values[...] = array

    def fill(self, value: Any) -> None:
        if numpy.ndim(value):
            raise ValueError("only a scalar can fill a device array: upload a host array first")
        count_stray_launch()
        with numpy.errstate(all="ignore"):
            self._values.fill(unwrap(value))

    def argsort(self, axis: int | None = -1, kind: None = None) -> "DeviceArray":
        return run(numpy.argsort, (self, axis), {"kind": "stable"})

    def nonzero(self) -> tuple["DeviceArray", ...]:
        count_wait()
        return run(numpy.nonzero, (self,), {})

    def take(self, indices: object, axis: int | None = None) -> "DeviceArray":
        return run(numpy.take, (self, to_device(indices), axis), {})

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any, /) -> "DeviceArray":
        index, gathers = _host_index(index)
        if not gathers:
            return wrap(self._values[index], self)
        count_stray_launch()
        return wrap(numpy.array(self._values[index], order="C"))

    def __setitem__(self, index: Any, value: Any, /) -> None:
        index, scatters = _host_index(index)
        if not scatters and not isinstance(value, DeviceArray):
            wrap(self._values[index]).fill(value)
            return
        # With an index array, CuPy uploads host values.
        values = unwrap(value if numpy.isscalar(value) else to_device(value))
        count_stray_launch()
        with numpy.errstate(all="ignore"):
            self._values[index] = values

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError("NumPy cannot read a device array: download it first")

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> Any:
        return run_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: object, arguments: Any, options: Any) -> Any:
        """NumPy hands a call with a device array to the device's function of the same name."""
        library: object = import_module(".xp", __package__)
        for name in (*function.__module__.split(".")[1:], function.__name__):
            library = getattr(library, name, NotImplemented)
        return library(*arguments, **options) if callable(library) else NotImplemented

    def __reduce__(self) -> tuple[Callable[..., "DeviceArray"], tuple[numpy.ndarray]]:
        return to_device, (self.get(),)

    def __copy__(self) -> "DeviceArray":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "DeviceArray":
        return self.copy()


def wrap(values: numpy.ndarray, viewed: DeviceArray | None = None) -> DeviceArray:
    """The device array that has this memory. A view keeps the array that owns its memory alive."""
    array = DeviceArray.__new__(DeviceArray)
    array._values = values
    array.base = viewed if viewed is None or viewed.base is None else viewed.base
    return array


def unwrap(value: Any) -> Any:
    """The same value with NumPy's view of each device array in it. Nothing is copied or counted."""
    if isinstance(value, DeviceArray):
        return value._values
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def to_device(data: object, dtype: DTypeLike | None = None, **options: Any) -> DeviceArray:
    """Uploads host data, and leaves a device array as it is."""
    if isinstance(data, DeviceArray):
        return data
    values = _supported(numpy.array(data, dtype, **options))
    COUNTS["uploads"] += 1
    return wrap(values.astype(values.dtype.newbyteorder("="), copy=False))


def run(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Calls a NumPy function on device arrays. It counts as a launch unless it only makes views."""
    inputs = _device_arrays([*arguments, *options.values()])
    with numpy.errstate(all="ignore"):
        result = function(*unwrap(arguments), **{name: unwrap(value) for name, value in options.items()})
    is_several = isinstance(result, list | tuple)
    outputs = [_as_output(values, inputs) for values in (result if is_several else [result])]
    if result is None or options.get("out") is not None or any(_is_new(each, inputs) for each in outputs):
        count_stray_launch()
    if isinstance(result, list):
        return outputs
    return tuple(outputs) if is_several else outputs[0]


def run_ufunc(ufunc: numpy.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if method == "at":
        target, index, *values = inputs
        index, _ = _host_index(index)
        return run(lambda array, *rest: ufunc.at(array, index, *rest), (target, *map(to_device, values)), {})
    if ufunc.__name__ in _COMPARISONS:
        inputs = tuple(x[()] if isinstance(x, numpy.ndarray) else x for x in inputs)
    for value in inputs:
        if isinstance(value, _HOST_SEQUENCES):
            _refuse(value)
    if method == "__call__":
        if len(inputs) > ufunc.nin:
            inputs, options = inputs[: ufunc.nin], {"out": inputs[ufunc.nin :], **options}
        options = {"order": "C", **options}
    return run(getattr(ufunc, method), inputs, options)


def _refuse(value: object) -> NoReturn:
    raise TypeError(f"a {type(value).__name__} on the host cannot be used on the device: upload it first")


def _supported(values: numpy.ndarray) -> numpy.ndarray:
    if values.dtype.kind in "OSUMm":
        raise ValueError(f"a device array cannot hold {values.dtype}")
    return values


def _device_arrays(values: list[Any] | tuple[Any, ...]) -> list[DeviceArray]:
    """The device arrays among these values, at any depth. A host array among them is an error."""
    found = []
    for value in values:
        if isinstance(value, DeviceArray):
            found.append(value)
        elif isinstance(value, numpy.ndarray):
            _refuse(value)
        elif isinstance(value, list | tuple):
            found += _device_arrays(value)
    return found


def _as_output(result: Any, inputs: list[DeviceArray]) -> DeviceArray | None:
    if result is None:
        return None
    values = _supported(numpy.asarray(result))
    for array in inputs:
        if values is array._values:
            return array
    if values.base is not None:
        for array in inputs:
            if numpy.may_share_memory(values, array._values):
                return wrap(values, array)
    return wrap(values)


def _is_new(output: DeviceArray | None, inputs: list[DeviceArray]) -> bool:
    """Whether a kernel would have had to fill it."""
    if output is None or output.base is not None or not output.size:
        return False
    return all(output is not array for array in inputs)


def _host_index(index: Any) -> tuple[tuple[Any, ...], bool]:
    """The index as NumPy takes it, and whether it has an array in it, which makes a copy and not a view."""
    parts, has_array = [], False
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, slice):
            part = slice(*(None if end is None else int(end) for end in (part.start, part.stop, part.step)))
        elif isinstance(part, (DeviceArray, *_HOST_SEQUENCES)):
            is_empty_list = isinstance(part, list | tuple) and not part
            part, has_array = to_device(part, int if is_empty_list else None)._values, True
            if part.dtype == bool:
                # The size of the selection depends on the mask's values.
                count_wait()
        parts.append(part)
    # The ellipsis makes NumPy give a view of a single item, where it would give a scalar.
    if not any(part is Ellipsis for part in parts):
        parts.append(Ellipsis)
    return tuple(parts), has_array
