"""What goes into a model and comes out: matrices, alone or in thinc's containers."""

from typing import NamedTuple

import numpy as np
from thinc.api import Padded, Ragged

# The rows of each embedding table.
N_IDS = 11
LAYOUTS = ("separate arrays", "adjacent views", "strided views")


class Form(NamedTuple):
    """All that the generator knows about a value."""

    kind: str  # "matrix", "list", "ragged", "padded", "nested" (a list of lists) or "tuple"
    width: int = 0
    items: tuple["Form", ...] = ()
    has_ids: bool = False

    def __str__(self):
        if self.has_ids:
            return f"{self.kind} of ids with {self.width} columns"
        return f"({', '.join(map(str, self.items))})" if self.items else f"{self.kind} of width {self.width}"


def map_arrays(function, value):
    """The same containers around `function` of each array of floats."""
    if isinstance(value, Ragged):
        return Ragged(function(value.dataXd), value.lengths)
    if isinstance(value, Padded):
        return Padded(function(value.data), value.size_at_t, value.lengths, value.indices)
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, item) for item in value)
    return function(value)


def arrays_in(value):
    """The arrays of floats, in order."""
    if isinstance(value, Ragged | Padded):
        return [value.data]
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [value]


def outline(value):
    """The types, shapes and dtypes, as text."""
    if isinstance(value, Ragged | Padded):
        return f"{type(value).__name__}({outline(value.data)})"
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}({', '.join(map(outline, value))})"
    return f"{'host ' * (type(value) is np.ndarray)}{value.dtype}{list(value.shape)}"


def indices_in(value):
    """The arrays of integers that say where the sequences are."""
    if isinstance(value, Ragged):
        return [value.lengths]
    if isinstance(value, Padded):
        return [value.size_at_t, value.lengths, value.indices]
    if isinstance(value, list | tuple):
        return [array for item in value for array in indices_in(item)]
    return []


class Noise:
    """Normal random arrays. A `nudge` moves each value slightly, and its negative moves it the other way."""

    # About ten times the rounding error of a float32 layer.
    NUDGE = 2e-6

    def __init__(self, seed, nudge=0):
        self._values, self._nudges = np.random.default_rng(seed), np.random.default_rng([seed, abs(nudge)])
        self._size = self.NUDGE * np.sign(nudge)

    def __call__(self, shape, dtype="float32", mean=0.0, spread=1.0):
        if np.dtype(dtype).kind in "iu":
            # The last row is left free, since the caller's arrays later have one added to them.
            return self._values.integers(0, N_IDS - 1, shape).astype(dtype)
        values = mean + spread * self._values.standard_normal(shape)
        return (values * (1 + self._size * self._nudges.standard_normal(shape))).astype(dtype)


class Caller:
    """Makes the arrays that a user would pass, and keeps the memory beneath them to look at afterwards."""

    def __init__(self, ops, noise, layout):
        self._ops, self._noise, self._layout = ops, noise, layout
        self.memory = []

    def make(self, form, lengths, dtype):
        if form.kind == "tuple":
            return tuple(self.make(item, lengths, dtype) for item in form.items)
        if form.has_ids:
            dtype = {"float32": "int32", "float16": "int64", "float64": "uint64"}[dtype]
        if form.kind in ("matrix", "ragged"):
            matrix = self._array((sum(lengths), form.width), dtype)
            return matrix if form.kind == "matrix" else Ragged(matrix, self._ops.asarray(np.int32(lengths)))
        matrices = self._matrices(lengths, form.width, dtype)
        if form.kind == "padded":
            padded = self._ops.list2padded(matrices)
            self.memory.append(padded.data)
            return padded
        return [matrices[:1], matrices[1:]] if form.kind == "nested" else matrices

    def make_like(self, value):
        is_list_of_matrices = isinstance(value, list) and value and not isinstance(value[0], list)
        if is_list_of_matrices and len({(matrix.shape[1], matrix.dtype) for matrix in value}) == 1:
            return self._matrices([len(matrix) for matrix in value], value[0].shape[1], value[0].dtype)
        return map_arrays(lambda array: self._array(array.shape, array.dtype), value)

    def _matrices(self, lengths, width, dtype):
        if self._layout != "adjacent views":
            return [self._array((length, width), dtype) for length in lengths]
        whole, ends = self._array((sum(lengths), width), dtype), np.cumsum(lengths).tolist()
        return [whole[end - length : end] for length, end in zip(lengths, ends, strict=True)]

    def _array(self, shape, dtype):
        if np.dtype(dtype).kind in "iu" and shape[-1] == 0:
            shape = shape[:-1]
        step = 2 if self._layout == "strided views" else 1
        self.memory.append(self._ops.asarray(self._noise((*shape[:-1], shape[-1] * step), dtype)))
        return self.memory[-1][..., ::2] if step == 2 else self.memory[-1]
