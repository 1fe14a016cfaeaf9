"""Hash embeddings of several columns of ids, side by side. The ids are made on the host."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy
from thinc.model import Model

from ...device.array_types import Array
from ...device.base import Device
from ...device.recorder import Mirrored
from ...ops.batching import flatten
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.embed import Lookup
from ...upstream.thinc_internals import thinc_forward
from ..batch import Batch, Layout
from ..exchange import Value, adjacent_rows, gradient_rows
from ..parameters import gradient, parameter, parameter_shape, set_gradient
from ..planner import in_sequence
from ..record import kind_of
from ..step import Result

COLUMN, HASH_EMBED, CONCATENATE = map(thinc_forward, ("array_getitem", "hashembed", "concatenate"))


class Table(NamedTuple):
    layer: Model
    column: int  # of the ids


def find_tables(node: Model, n_columns: int) -> list[Table]:
    """The layer's tables, if it only concatenates hash embeddings of one width and one dropout rate."""
    branches = node.layers if kind_of(node) is CONCATENATE else [node]
    tables = [table for branch in branches if (table := _as_table(in_sequence(branch), n_columns))]
    settings = {(layer.maybe_get_dim("nO"), layer.attrs.get("dropout_rate")) for layer, _ in tables}
    are_distinct = len({layer.id for layer, _ in tables}) == len(branches)
    return tables if len(settings) == 1 and are_distinct else []


def _as_table(layers: Sequence[Model], n_columns: int) -> Table | None:
    if list(map(kind_of, layers)) != [COLUMN, HASH_EMBED]:
        return None
    column = column_of(layers[0])
    return Table(layers[1], column) if column is not None and column < n_columns else None


def column_of(getitem: Model) -> int | None:
    """The one whole column that an `array_getitem` layer takes, if it does."""
    match getitem.attrs["index"]:
        case (slice(start=0 | None, stop=None, step=None), int(column)) if column >= 0:
            return column
    return None


def tables_fit(device: Device, tables: Sequence[Table]) -> bool:
    widths = {parameter_shape(device, layer, "E")[1:] for layer, _ in tables}
    return len(widths) == 1 and len(widths.pop()) == 1


def embed(
    device: Device,
    tables: Sequence[Table],
    ids: list[numpy.ndarray] | Mirrored,
    layout: Layout,
    is_train: bool,
) -> Result:
    """`ids` are uint64 matrices, whose rows are those of the batch."""
    layers = [layer for layer, _ in tables]
    described = [(parameter(device, layer, "E"), layer.attrs["seed"], column) for layer, column in tables]
    dropout = draw(layers[0].attrs.get("dropout_rate")) if is_train else KEEP_ALL
    lookup = Lookup(device, described, ids, dropout)
    shape = layout.lengths.total, len(tables) * described[0][0].shape[1]

    def backprop(dY: Value) -> list[object]:
        lookup.backprop(_stacked_gradients(device, layers), gradient_rows(device, dY, shape))
        return []

    return Batch(device, lookup.embed, shape, layout), backprop


def _stacked_gradients(device: Device, layers: Sequence[Model]) -> Array:
    """Makes the tables' gradients views of one array, so that one sort serves them all."""
    gradients = [gradient(device, layer, "E") for layer in layers]
    ends = list(accumulate(map(len, gradients)))
    stacked = adjacent_rows(device, gradients, (ends[-1], gradients[0].shape[1]))
    if stacked is None:
        stacked = flatten(device, gradients)
        for layer, view in zip(layers, device.split(stacked, ends), strict=True):
            set_gradient(layer, "E", view)
    return stacked
