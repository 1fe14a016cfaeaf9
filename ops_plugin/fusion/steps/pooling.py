"""Attention and pooling over sequences whose lengths the host knows, so that nothing waits."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from thinc.model import Model

from ...device.base import Device
from ...ops.ends import put_rows, take_rows
from ...ops.gemm import matmul
from ...ops.reduce import reduce_rows, spread_rows
from ...ops.softmax import SEQUENCE_LIMIT, launch_softmax
from ...ops.support.slices import Slicing
from ..batch import Batch, as_batch, as_matrix, gradient_rows
from ..parameters import gradient, parameter
from ..plan import Result, Step, device_of, kind_of, plan, run, thinc_forward

REDUCTIONS = {
    thinc_forward(f"reduce_{name.lower()}"): name for name in ("Sum", "Mean", "Max", "First", "Last")
}


def match_reduction(nodes: Sequence[Model], i: int) -> Step:
    return Step(nodes[i : i + 1], partial(_reduce, device_of(nodes[i]), REDUCTIONS[kind_of(nodes[i])]))  # type: ignore[index]


def _reduce(device: Device, reduction: str, X: Any, is_train: bool) -> Result | None:
    batch = as_batch(device, X)
    if batch is None or not batch.is_ragged or not (reduction in ("Sum", "Mean") or batch.lengths.all()):
        return None
    wrap, sequences, shape = batch.maker(), batch.sequences, (len(batch.lengths), batch.width)
    if reduction in ("First", "Last"):
        marks = sequences.offsets[:-1] if reduction == "First" else device.upload(batch.lengths.cumsum() - 1)
        Y = take_rows(device, batch.data, marks)
        return Y, lambda dY: wrap(put_rows(device, gradient_rows(device, dY, shape), marks, sequences.rows))
    Y, which = reduce_rows(device, reduction, batch.data, sequences)
    return Y, lambda dY: wrap(
        spread_rows(device, reduction, gradient_rows(device, dY, shape), sequences, which)
    )


def match_attention(nodes: Sequence[Model], i: int) -> Step:
    # A copied layer has lost its references, but not its sublayer.
    transform = plan(nodes[i].layers[0]) if nodes[i].layers else []
    return Step(nodes[i : i + 1], partial(_attend, nodes[i], transform), transform)


def _attend(node: Model, transform: list[Step], Xr: Any, is_train: bool) -> Result | None:
    device = device_of(node)
    batch, Q = as_batch(device, Xr), parameter(device, node, "Q")
    if batch is None or not batch.is_ragged or Q is None:
        return None
    X, Q, wrap = batch.data, Q.reshape(-1, 1), batch.maker()
    K, backprop_keys = run(transform, X, is_train)
    K = as_matrix(device, K)
    if K is None or K.shape != (len(X), len(Q)):
        return None
    slicing, weights = Slicing.ragged(batch.sequences, 1, 1), matmul(device, K, Q)
    launch_softmax(device, "softmax", slicing, weights, weights, 1.0, SEQUENCE_LIMIT)

    def backprop(dYr: Any) -> Batch:
        dY = gradient_rows(device, dYr, X.shape)
        d_scores = (X * dY).sum(axis=1, keepdims=True)
        launch_softmax(device, "backprop_softmax", slicing, d_scores, d_scores, weights, 1.0)
        matmul(device, K, d_scores, trans_a=True, out=gradient(device, node, "Q"), accumulate=True)
        dX = backprop_keys(matmul(device, d_scores, Q, trans_b=True))
        return wrap(dY * weights + gradient_rows(device, dX, X.shape))

    return wrap(X * weights), backprop
