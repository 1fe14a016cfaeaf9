"""The record that describes an op to the generic tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from thinc.api import NumpyOps

FLOATS = ("float32", "float16", "float64")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
WITH_BFLOAT16 = (*FLOATS, BFLOAT16.name)


def is_float(value):
    return isinstance(value, np.ndarray) and (value.dtype.kind == "f" or value.dtype == BFLOAT16)


def map_arrays(function, value):
    """Apply `function` to every array in an argument, or in a dict of arguments."""
    if isinstance(value, dict):
        return {name: map_arrays(function, item) for name, item in value.items()}
    if isinstance(value, list):
        return [map_arrays(function, item) for item in value]
    return function(value) if getattr(value, "ndim", 0) else value


def arrays_in(value):
    found = []
    map_arrays(found.append, value)
    return found


def cast(args, dtype):
    """Store the float arrays among `args` as `dtype`."""

    def convert(array):
        if not is_float(array):
            return array
        if np.dtype(dtype).kind in "iub":
            array = (array * 2.0**56).astype("int64") | 1  # Uses every byte of a wide integer.
        return array.astype(dtype)

    return map_arrays(convert, args)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def promoted(args):
    arrays = arrays_in(args)
    floats = {array.dtype for array in arrays if is_float(array)}
    if len(floats) > 1:
        # NumPy has no rule for bfloat16 with float16. Both fit in float32.
        floats = {np.dtype("float32") if dtype == BFLOAT16 else dtype for dtype in floats}
    return np.result_type(*floats) if floats else None


@dataclass(frozen=True)
class Bad:
    """Arguments that the op must refuse."""

    label: str
    change: Callable  # Takes the typical arguments; gives those to replace.
    error: type[Exception]
    mentions: Sequence[str] = ()  # Patterns that the message must hold.


@dataclass(frozen=True)
class Case:
    """A method of the backend. Arguments are always a dict, by thinc's parameter names."""

    name: str
    # make(rng, **size) gives arguments whose float arrays are float64.
    make: Callable
    # reference(**args) gives an array or a tuple of them, in float64, and changes no argument.
    reference: Callable
    # Small sizes. The first is the typical one, which most tests use.
    sizes: Sequence[dict]
    # Sizes on both sides of each dispatch threshold.
    sweep: Sequence[dict] = ()
    empty: Sequence[dict] = ()
    # A Hypothesis strategy for each keyword of `make`.
    strategies: Mapping = field(default_factory=dict)
    # edges[label](dtype) gives arguments chosen by hand: ties, kinks, huge values.
    edges: Mapping[str, Callable] = field(default_factory=dict)
    bad: Sequence[Bad] = ()
    dtypes: Sequence = FLOATS
    # Gives the dtype of the float results, or a tuple with one for each result.
    result_dtype: Callable = promoted
    # error_scale(case, args) gives the size of the terms that each result is made of, which bounds its
    # rounding error. None is for ops that only move data, and so must be exact.
    error_scale: Callable | None = None
    # The argument into which NaN and infinities are strewn; by default the first.
    nonfinite: str | None = None
    # Arguments that may have any integer dtype and live on either device.
    indices: Sequence[str] = ()
    # Scalar arguments, at whole values, to pass as each kind of number.
    scalars: Mapping = field(default_factory=dict)
    # The argument that `inplace=True` overwrites.
    inplace: str | None = None
    # The arguments that every call overwrites. The reference gives their new values, in this order.
    mutates: Sequence[str] = ()
    # Whether an error or a shape depends on the values of `indices`.
    may_wait: bool = False
    # peers[label](case, args) is another library's result, for ordinary float32 input.
    peers: Mapping[str, Callable] = field(default_factory=lambda: {"NumpyOps": numpy_ops})
    # in_torch(torch, **args) is the forward op on tensors. Autograd gives its backprop.
    in_torch: Callable | None = None
    gradient: "Gradient | None" = None

    def __str__(self):
        return self.name

    def args(self, dtype=None, size=None, seed=0):
        made = self.make(np.random.default_rng(seed), **(size or self.sizes[0]))
        return cast(made, dtype or self.dtypes[0])

    def expected(self, args):
        with np.errstate(all="ignore"):
            return as_tuple(self.reference(**cast(args, "float64")))


@dataclass(frozen=True)
class Gradient:
    """How a backprop relates to its forward op."""

    forward: Case
    # link(forward arguments, forward results, dY) gives the backprop's arguments.
    link: Callable
    # The forward arguments whose gradients the backprop returns, in order.
    of: Sequence[str]


def backprop(forward, reference, link, of=("X",), **overrides):
    """The case for `forward`'s backprop, which shares its sizes, dtypes and scalars."""

    def make(rng, **size):
        args = forward.make(rng, **size)
        results = forward.expected(args)
        return link(args, results, rng.normal(size=results[0].shape))

    fields = dict(name=f"backprop_{forward.name}", make=make, reference=reference, edges={}, bad=())
    return replace(forward, **{**fields, "gradient": Gradient(forward, link, of), **overrides})


def numpy_ops(case, args):
    args = map_arrays(np.copy, args)
    result = getattr(NumpyOps(), case.name)(**args)
    return tuple(args[name] for name in case.mutates) or result


def sum_of_magnitudes(case, args):
    """The error scale of an op that adds up its inputs."""
    return case.expected(map_arrays(lambda array: np.abs(array) if is_float(array) else array, args))


def with_entry(array, position, value, dtype=None):
    """A copy of `array` with one entry changed."""
    changed = array.astype(dtype or array.dtype)
    changed.flat[position] = value
    return changed
