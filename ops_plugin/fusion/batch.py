"""What passes between fused steps, and its conversion from and to thinc's types."""

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any
from weakref import ref

import numpy
from thinc.types import Ragged

from ..device.arrays import Array
from ..device.base import Device
from ..ops.batching import flatten
from ..ops.support.checks import F32, I32, I64, cast, on_host, require_floats, require_shape
from ..ops.support.sequences import Sequences, upload_lengths

# By the id of the first view, for as long as that lives: weak references to the views, and their matrix.
_shared: dict[int, tuple[list[ref], Array]] = {}


class Batch:
    """A list of matrices or a `Ragged`, as one dense float32 matrix with its lengths on the host.

    `source` is the matrix, or a function that computes a range of its rows, so that a later step can
    work through a long batch without holding all of it.
    """

    __slots__ = ("_sequences", "_source", "device", "is_ragged", "lengths", "rows", "width")
    rows: int
    width: int

    def __init__(
        self, device: Device, source: Any, lengths: numpy.ndarray, is_ragged: bool, width: int = 0
    ) -> None:
        self.device, self._source, self.lengths, self.is_ragged = device, source, lengths, is_ragged
        self.rows, self.width = (int(lengths.sum()), width) if callable(source) else source.shape
        self._sequences: Sequences | None = None

    @property
    def data(self) -> Array:
        if callable(self._source):
            self._source = self._source(0, self.rows)
        return self._source

    @property
    def sequences(self) -> Sequences:
        self._sequences = self._sequences or upload_lengths(self.device, self.lengths)
        return self._sequences

    def read(self, start: int, stop: int) -> Array:
        if stop - start == self.rows:
            return self.data
        return self._source(start, stop) if callable(self._source) else self._source[start:stop]

    def retyped(self, is_ragged: bool) -> "Batch":
        return Batch(self.device, self._source, self.lengths, is_ragged, self.width)

    def maker(self) -> Callable[[Array], "Batch"]:
        """Wraps other rows as these are wrapped, without keeping these alive."""
        device, lengths, is_ragged = self.device, self.lengths, self.is_ragged
        return lambda data: Batch(device, data, lengths, is_ragged)


def split(rows: Array, lengths: numpy.ndarray) -> list[Array]:
    ends = lengths.cumsum().tolist()
    if len(ends) > 1 and type(rows) is not numpy.ndarray:
        # CuPy's split makes views much sooner than its slicing does. NumPy's does not.
        return numpy.split(rows, ends[:-1])
    return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def share(rows: Array, lengths: numpy.ndarray) -> list[Array]:
    """Splits a dense float32 matrix into views, which `common_rows` will know again."""
    views = split(rows, lengths)
    key, forget = id(views[0]), _shared.pop
    _shared[key] = [ref(views[0], lambda _: forget(key, None)), *map(ref, views[1:])], rows
    return views


def lengths_of(items: Sequence[Any]) -> numpy.ndarray:
    return numpy.fromiter(map(len, items), I64, len(items))


def export(value: Any) -> Any:
    """The value in thinc's own types."""
    if type(value) is tuple:
        return tuple(map(export, value))
    if type(value) is not Batch:
        return value
    if value.is_ragged:
        return Ragged(value.data, value.device.upload(value.lengths.astype(I32)))
    return share(value.data, value.lengths)


def as_matrix(device: Device, X: Any) -> Array:
    """None unless X is a float32 matrix on the device, and not empty."""
    if isinstance(X, device.array_type) and X.ndim == 2 and X.dtype == F32 and X.size:
        return device.dense(X)
    return None


def as_batch(device: Device, X: Any) -> Batch | None:
    """None unless X holds float32 matrices on the device, not all of them empty."""
    if type(X) is Batch:
        return X if X.device is device else None
    if isinstance(X, Ragged):
        data = as_matrix(device, X.data) if len(X.data_shape) == 2 else None
        if data is None:
            return None
        lengths = numpy.asarray(on_host(device, X.lengths), I64)
        return (
            Batch(device, data, lengths, True) if lengths.sum() == len(data) and lengths.min() >= 0 else None
        )
    if isinstance(X, list) and set(map(type, X)) == {device.array_type}:
        data = _join(device, X)
        return None if data is None else Batch(device, data, lengths_of(X), False)
    return None


def to_host(device: Device, arrays: Sequence[Any]) -> list[Any]:
    """With one download, if they are float32 matrices of one width."""
    places = [i for i, array in enumerate(arrays) if isinstance(array, device.array_type)]
    batch = as_batch(device, [arrays[i] for i in places])
    rows = dict(zip(places, split(device.download(batch.data), batch.lengths), strict=True)) if batch else {}
    return [rows[i] if i in rows and array.size else on_host(device, array) for i, array in enumerate(arrays)]


def _join(device: Device, arrays: list[Array]) -> Array:
    if arrays and (whole := common_rows(arrays)) is not None:
        return whole
    arrays = [array for array in arrays if array.size]
    if not arrays or arrays[0].ndim != 2:
        return None
    if len(arrays) == 1:
        return as_matrix(device, arrays[0])
    are_alike = {(array.dtype, array.shape[1:]) for array in arrays} == {(F32, arrays[0].shape[1:])}
    return flatten(device, arrays) if are_alike else None


def common_rows(arrays: Sequence[Array]) -> Array:
    """The matrix that `share` made these very arrays from, if it did."""
    views, rows = _shared.get(id(arrays[0]), ((), None))
    return rows if len(views) == len(arrays) and all(map(is_, [view() for view in views], arrays)) else None


def gradient_rows(device: Device, dY: Any, shape: tuple[int, ...]) -> Array:
    """The gradient of an output of this shape, in any of the forms that the output may take."""
    if type(dY) is Batch or isinstance(dY, Ragged):
        dY = dY.data
    elif isinstance(dY, list | tuple):
        for array in dY:
            require_floats(device, "each gradient", array, 2)
        joined = _join(device, [cast(array, F32) for array in dY])
        if joined is None:
            raise ValueError(
                f"the gradients, of shapes {[a.shape for a in dY]}, do not fit an output of {shape}"
            )
        dY = joined
    require_floats(device, "the gradient", dY)
    require_shape("the gradient", dY, "the output", shape)
    return device.dense(cast(dY, F32))
