"""Hash embeddings and sparse linear layers, whose input is made on the host."""

from collections.abc import Sequence
from typing import Any

import numpy
from thinc.model import Model

from ...device.arrays import Array
from ...device.base import Device
from ...ops.batching import flatten
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.dense import backprop_bias
from ...ops.fused.embed import Lookup
from ...ops.fused.sparse import SparseInput
from ...ops.support.checks import F32, on_host
from ...ops.support.sequences import check_host_lengths
from ..batch import Batch, common_rows, gradient_rows, lengths_of, share
from ..parameters import gradient, parameter
from ..plan import Result, Step, device_of, in_sequence, kind_of, thinc_forward

COLUMN, HASH_EMBED, CONCATENATE = map(thinc_forward, ("array_getitem", "hashembed", "concatenate"))
# A HashEmbed layer, and the column of ids that it reads.
Table = tuple[Model, int]


def match_part_of_embedding(nodes: Sequence[Model], i: int) -> str:
    return "it is fused only within spaCy's MultiHashEmbed"


def find_tables(node: Model, n_columns: int) -> list[Table] | None:
    """The layer's tables, if it only concatenates hash embeddings of one width and one dropout rate."""
    tables = []
    for branch in node.layers if kind_of(node) is CONCATENATE else [node]:
        layers = in_sequence(branch)
        if len(layers) != 2 or kind_of(layers[0]) is not COLUMN or kind_of(layers[1]) is not HASH_EMBED:
            return None
        match layers[0].attrs["index"]:
            case (slice(start=0 | None, stop=None, step=None), int(column)) if 0 <= column < n_columns:
                tables.append((layers[1], column))
            case _:
                return None
    kinds = {(table._dims["nO"], table.attrs.get("dropout_rate")) for table, _ in tables}
    return tables if len(kinds) == 1 and len({table.id for table, _ in tables}) == len(tables) else None


def embed(
    tables: Sequence[Table], ids: list[numpy.ndarray], lengths: numpy.ndarray, is_train: bool
) -> Result | None:
    nodes = [node for node, _ in tables]
    device = device_of(nodes[0])
    weights = [parameter(device, node, "E") for node in nodes]
    if any(E is None or E.ndim != 2 or not E.size or E.shape[1] != weights[0].shape[1] for E in weights):
        return None
    dropout = draw(nodes[0].attrs.get("dropout_rate")) if is_train else KEEP_ALL
    described = [(E, node.attrs["seed"], column) for E, (node, column) in zip(weights, tables, strict=True)]
    lookup, shape = (
        Lookup(device, described, ids, dropout),
        (int(lengths.sum()), len(nodes) * weights[0].shape[1]),
    )

    def backprop(dY: Any) -> list[Any]:
        lookup.backprop(_stacked_gradients(device, nodes), gradient_rows(device, dY, shape))
        return []

    return Batch(device, lookup.embed, lengths, True, shape[1]), backprop


def _stacked_gradients(device: Device, nodes: Sequence[Model]) -> Array:
    """Makes the tables' gradients views of one array, so that one sort serves them all."""
    gradients = [gradient(device, node, "E") for node in nodes]
    stacked = gradients[0] if len(nodes) == 1 else common_rows(gradients)
    if stacked is None:
        stacked = flatten(device, gradients)
        for node, view in zip(nodes, share(stacked, lengths_of(gradients)), strict=True):
            node.set_grad("E", view)
    return stacked


def match_sparse_linear(nodes: Sequence[Model], i: int) -> Step:
    def forward(X: Any, is_train: bool) -> Result:
        keys, values, lengths = (on_host(device_of(nodes[i]), array) for array in X)
        lengths = check_host_lengths(lengths)
        # As in thinc, keys that are left over are ignored.
        keys, values = keys[: lengths.sum()], values[: lengths.sum()]
        check_host_lengths(lengths, min(len(keys), len(values)))
        Y, backprop = sparse_linear(nodes[i], keys.astype("uint64"), values.astype(F32), lengths)
        # A `with_cpu` that is not fused hands down its gradient on the host.
        return Y, lambda dY: backprop(nodes[i].ops.asarray(dY)) or X

    return Step(nodes[i : i + 1], forward)


def _resident(device: Device, node: Model, name: str) -> Array:
    """`use_params` may put back weights from before the layer left the host."""
    value = parameter(device, node, name)
    if value is None:
        value = device.dense(node.ops.asarray_f(node.get_param(name), dtype="float32"))
        node.set_param(name, value)
    return value


def sparse_linear(
    node: Model, keys: numpy.ndarray, values: numpy.ndarray | None, lengths: numpy.ndarray
) -> Result:
    device, n_classes, length = device_of(node), node.get_dim("nO"), node.get_dim("length")
    # thinc's own function cannot take over, since it reads host memory.
    W, b = (_resident(device, node, name) for name in "Wb")
    if (W.size, b.size) != (n_classes * length, n_classes):
        raise ValueError(
            f"W has {W.size} values and b {b.size}, but nO is {n_classes} and length is {length}"
        )
    sparse = SparseInput(device, keys, values, lengths, (n_classes, length, node.attrs["v1_indexing"]))

    def backprop(dY: Any) -> list[Any]:
        dY = gradient_rows(device, dY, (len(lengths), n_classes))
        sparse.backprop(gradient(device, node, "W"), dY)
        backprop_bias(device, gradient(device, node, "b"), dY)
        return []

    return sparse.multiply(W, b), backprop
