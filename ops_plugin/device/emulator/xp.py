"""Stands where the `cupy` module does: NumPy's functions, taking and giving device arrays."""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy
from numpy.typing import DTypeLike

from ..array_types import Shape
from .array import DeviceArray, run, run_ufunc, to_device, unwrap, wrap
from .counting import count_stray_launch, count_wait

ndarray = empty = DeviceArray

# NumPy has these and CuPy does not.
_ABSENT = {"block", "errstate", "geomspace", "insert", "nanpercentile", "nanquantile", "seterr", "spacing"}
_ABSENT |= {"unstack", "vecdot"}
# These look at shapes, dtypes or addresses only, and give host values.
_INSPECTING = {"shape", "ndim", "size", "isscalar", "result_type", "can_cast", "issubdtype", "promote_types"}
_INSPECTING |= {"broadcast_shapes", "may_share_memory", "shares_memory"}
# These take no array, or use only its shape and dtype.
_CREATING = {"ones", "full", "eye", "identity", "tri", "ones_like", "zeros_like", "empty_like", "full_like"}
_RANGES = {"arange", "linspace"}
# CuPy calls the argument's own method, so a host array gives a host result.
_FORWARDING = {"sum", "prod", "mean", "var", "std", "max", "min", "amax", "amin", "argmax", "argmin"}
_FORWARDING |= {"squeeze", "reshape", "transpose", "swapaxes", "clip", "argpartition", "repeat", "trace"}
# The arguments after the array are sizes or axes, which must be on the host.
_SHAPING = {"reshape", "broadcast_to", "expand_dims", "tile", "repeat", "split", "array_split", "moveaxis"}
# CuPy uploads these functions' first argument, or their second, if it is on the host.
_UPLOADING_FIRST = {
    "unique",
    "tile",
    "triu",
    "tril",
    "diag",
    "diff",
    "around",
    "isclose",
    "average",
    "append",
}
_UPLOADING_SECOND = {"take", "delete", "isclose", "append"}
# The size of the result depends on the values.
_WAITING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "delete"}


def array(
    data: object, dtype: DTypeLike | None = None, copy: bool | None = True, **options: object
) -> DeviceArray:
    if _holds_device_arrays(data):
        # To CuPy, copy=False means only where it must.
        return run(numpy.array, (data, dtype), {"copy": copy or None, **options})
    return to_device(data, dtype, **options)


def asarray(data: object, dtype: DTypeLike | None = None, order: str | None = None) -> DeviceArray:
    return array(data, dtype, copy=False, order=order or "K")


def asnumpy(data: object) -> numpy.ndarray:
    return data.get() if isinstance(data, DeviceArray) else numpy.asarray(data)


def zeros(shape: Shape | int, dtype: DTypeLike = float, order: Any = "C") -> DeviceArray:
    """A card clears memory without a kernel."""
    cleared = DeviceArray(shape, dtype, order)
    unwrap(cleared).fill(0)
    return cleared


def argsort(keys: DeviceArray, axis: int | None = -1, kind: None = None) -> DeviceArray:
    return keys.argsort(axis)


def save(file: Any, data: Any, allow_pickle: bool = False) -> None:
    numpy.save(file, asnumpy(data), allow_pickle=allow_pickle)


def load(file: Any) -> DeviceArray:
    return to_device(numpy.load(file))


def _holds_device_arrays(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and _holds_device_arrays(data[0])
    return isinstance(data, DeviceArray)


class _Ufunc:
    def __init__(self, ufunc: numpy.ufunc) -> None:
        self._ufunc = ufunc
        for method in ("at", "reduce", "accumulate", "outer"):
            setattr(self, method, partial(self._run, method))

    def __call__(self, *inputs: object, **options: object) -> Any:
        return self._run("__call__", *inputs, **options)

    def _run(self, method: str, *inputs: object, **options: object) -> Any:
        return run_ufunc(self._ufunc, method, inputs, options)


def _inspect(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    return function(*unwrap(arguments), **options)


def _create(function: Callable[..., Any], *arguments: object, **options: object) -> DeviceArray:
    if function.__name__.endswith("_like") or function.__name__ in _RANGES:
        arguments = unwrap(arguments)
    if function.__name__ not in ("zeros_like", "empty_like"):
        count_stray_launch()
    return wrap(numpy.asarray(function(*arguments, **options)))


def _draw(
    function: Callable[..., Any], *arguments: object, dtype: Any = None, **options: object
) -> DeviceArray:
    count_stray_launch()
    return wrap(numpy.asarray(function(*arguments, **options), dtype))


def _compute(function: Callable[..., Any], first: Any, *rest: object, **options: object) -> Any:
    name = function.__name__
    if name in _FORWARDING and isinstance(first, numpy.ndarray | numpy.generic):
        return function(first, *rest, **options)
    if name in _UPLOADING_FIRST and not _holds_device_arrays(first):
        first = to_device(first)
    if isinstance(first, list | tuple) and first and not _holds_device_arrays(first):
        raise TypeError(f"{name} cannot take a {type(first).__name__} of host values: upload them first")
    if name in _WAITING or (name == "where" and not rest):
        count_wait()
    if name in _SHAPING:
        return run(lambda values: function(values, *rest, **options), (first,), {})
    if name in _UPLOADING_SECOND and rest and isinstance(rest[0], numpy.ndarray):
        rest = to_device(rest[0]), *rest[1:]
    return run(function, (first, *rest), options)


def _compare(
    function: Callable[..., None], actual: Any, expected: Any, *rest: object, **options: object
) -> None:
    function(asnumpy(actual), asnumpy(expected), *rest, **options)


def _namespace(caller: Callable[..., Any], module: object, *names: str) -> SimpleNamespace:
    return SimpleNamespace(**{name: partial(caller, getattr(module, name)) for name in names})


@cache
def __getattr__(name: str) -> Any:
    if name == "linalg":
        return _namespace(_compute, numpy.linalg, "norm", "svd", "qr", "inv", "solve")
    if name == "random":
        return _namespace(_draw, numpy.random, "rand", "randn", "randint", "random", "normal", "uniform")
    if name == "testing":
        checks = "assert_allclose", "assert_array_equal", "assert_array_almost_equal"
        return _namespace(_compare, numpy.testing, *checks)
    if name.startswith("_") or name in _ABSENT or name not in numpy.__all__:
        raise AttributeError(f"the emulator's array library has no {name!r}")
    original = getattr(numpy, name)
    if isinstance(original, numpy.ufunc):
        return _Ufunc(original)
    if isinstance(original, type) or not callable(original):
        return original
    if name in _INSPECTING:
        return partial(_inspect, original)
    return partial(_create if name in _CREATING | _RANGES else _compute, original)
