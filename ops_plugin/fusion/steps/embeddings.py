"""`Embed` and `HashEmbed`, on a vector of ids or on one column of a matrix of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from thinc.model import Model

from ...device.array_types import Array
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.embed import Lookup, backprop_rows, look_up_rows
from ...ops.support.checks import I32
from ...upstream.thinc_internals import thinc_forward
from ..batch import Batch, Form
from ..exchange import Value, are_ids, gradient_rows
from ..parameters import gradient, parameter, parameter_shape
from ..planner import kind_at
from ..step import Result, Step, Unfused, no_backprop
from .hash_tables import HASH_EMBED, column_of

_EMBED = thinc_forward("embed")
# Rows are numbered in 32 bits.
_MOST_ROWS = 2**31 - 1
# The vectors, and in training a function that adds a gradient of them to the table's.
_Found = tuple[Array, Callable[[Array, Array], None] | None]


class _Embedding(Step):
    """Stands for the table, or for `ints_getitem` and the table."""

    gives = Form.MATRIX

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._table, self._column = nodes[-1], column_of(nodes[0]) if len(nodes) > 1 else None

    def takes(self, X: Value, is_train: bool) -> bool:
        if not are_ids(self.device, X) or not X.size:
            return False
        has_column = X.ndim == 1 if self._column is None else X.ndim == 2 and self._column < X.shape[1]
        shape = parameter_shape(self.device, self._table, "E")
        return has_column and len(shape) == 2 and shape[0] <= _MOST_ROWS

    @abstractmethod
    def _look_up(self, E: Array, ids: Any, dropout: tuple[int, int, float], is_train: bool) -> _Found: ...

    def run(self, X: Any, is_train: bool) -> Result:
        device, table = self.device, self._table
        dropout = draw(table.attrs.get("dropout_rate")) if is_train else KEEP_ALL
        Y, add_gradient = self._look_up(parameter(device, table, "E"), X, dropout, is_train)
        if add_gradient is None:
            return Batch.of(device, Y), no_backprop
        y_shape, x_shape, x_dtype = Y.shape, X.shape, I32 if self._column is None else X.dtype

        def backprop(dY: Value) -> Array:
            d_vectors = gradient_rows(device, dY, y_shape)
            add_gradient(gradient(device, table, "E"), d_vectors)
            return device.zeros(x_shape, x_dtype)

        return Batch.of(device, Y), backprop


class Embed(_Embedding):
    def _look_up(self, E: Array, ids: Any, dropout: tuple[int, int, float], is_train: bool) -> _Found:
        device = self.device
        rows = device.empty(len(ids), I32) if is_train else None
        Y = look_up_rows(device, E, ids, self._column or 0, dropout, rows)
        return Y, None if rows is None else lambda dE, dY: backprop_rows(device, dE, dY, rows, dropout)


class HashEmbed(_Embedding):
    def _look_up(self, E: Array, ids: Any, dropout: tuple[int, int, float], is_train: bool) -> _Found:
        device, described = self.device, [(E, self._table.attrs["seed"], self._column or 0)]
        if isinstance(ids, device.array_type):
            lookup = Lookup(device, described, device.dense(device.cast(ids, numpy.uint64)), dropout)
        else:
            lookup = Lookup(device, described, [ids.astype(numpy.uint64)], dropout)
        if is_train:
            # The caller may have reused the ids' memory by the backward pass.
            lookup.find_keys(len(ids))
        return lookup.embed(0, len(ids)), lookup.backprop if is_train else None


class Column(Step):
    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        step = {_EMBED: Embed, HASH_EMBED: HashEmbed}.get(kind_at(nodes, 1))  # type: ignore[arg-type]
        if step and column_of(nodes[0]) is not None:
            return step(nodes[:2])
        return Unfused(nodes[0], "it is fused only where it gives one column to Embed or HashEmbed")
