"""Layers that only route data. Here they pass a `Batch` along, where thinc would split and join lists."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from thinc.model import Model

from ...device.arrays import Array
from ...device.base import Device
from ...ops.fused.spacing import close_up, space_out, spacing_of
from ...ops.support.checks import F32
from ..batch import Batch, as_batch, as_matrix, gradient_rows
from ..plan import Result, Step, device_of, kind_of, plan, run, thinc_forward
from .stack import Stack

LIST_TO_RAGGED, RAGGED_TO_LIST, LIST_TO_ARRAY = map(
    thinc_forward, ("list2ragged", "ragged2list", "list2array")
)


def match_conversion(nodes: Sequence[Model], i: int) -> Step:
    return Step(nodes[i : i + 1], partial(_convert, device_of(nodes[i]), kind_of(nodes[i])))


def _convert(device: Device, kind: Any, X: Any, is_train: bool) -> Result | None:
    batch = as_batch(device, X)
    if batch is None or batch.is_ragged != (kind is RAGGED_TO_LIST):
        return None
    wrap, shape = batch.maker(), (batch.rows, batch.width)
    Y = batch.data if kind is LIST_TO_ARRAY else batch.retyped(not batch.is_ragged)
    return Y, lambda dY: wrap(gradient_rows(device, dY, shape))


def match_with_array(nodes: Sequence[Model], i: int) -> Step:
    inner = plan(nodes[i].layers[0])
    return Step(
        nodes[i : i + 1], partial(_with_array, device_of(nodes[i]), inner, nodes[i].attrs["pad"]), inner
    )


def _with_array(device: Device, inner: list[Step], pad: int, X: Any, is_train: bool) -> Result | None:
    if isinstance(X, device.array_type):
        return run(inner, X, is_train)
    batch = as_batch(device, X)
    if batch is None:
        return None
    pad = 0 if batch.is_ragged else int(pad)
    if len(inner) == 1 and isinstance(inner[0].run, Stack):
        result = inner[0].run.over(batch, pad, is_train)
    else:
        result = _with_spacing(inner, batch, pad, is_train) if pad else run(inner, batch.data, is_train)
    Y = result and as_matrix(device, result[0])
    if result is None or Y is None or len(Y) != batch.rows:
        return None
    wrap, backprop, x_shape, y_shape = batch.maker(), result[1], (batch.rows, batch.width), Y.shape
    return wrap(Y), lambda dY: wrap(
        gradient_rows(device, backprop(gradient_rows(device, dY, y_shape)), x_shape)
    )


def _with_spacing(inner: list[Step], batch: Batch, pad: int, is_train: bool) -> Result | None:
    device, rows, width = batch.device, batch.rows, batch.width
    spacing = spacing_of(device, batch.lengths, rows, pad)

    def spaced(X: Array) -> Array:
        return space_out(device, X, spacing, 0, spacing.rows)

    def compact(X: Array) -> Array:
        return close_up(device, device.empty((rows, X.shape[1]), F32), X, spacing, 0)

    Y, backprop = run(inner, spaced(batch.data), is_train)
    Y = as_matrix(device, Y)
    if Y is None or len(Y) != spacing.rows:
        return None
    return compact(Y), lambda dY: compact(gradient_rows(device, backprop(spaced(dY)), (spacing.rows, width)))


def match_with_getitem(nodes: Sequence[Model], i: int) -> Step:
    inner, index = plan(nodes[i].layers[0]), nodes[i].attrs["idx"]

    def replaced(items: tuple[Any, ...], item: Any) -> tuple[Any, ...]:
        return (*items[:index], item, *items[index + 1 :])

    def forward(items: Any, is_train: bool) -> Result | None:
        if type(items) is not tuple:
            return None
        Y, backprop = run(inner, items[index], is_train)
        return replaced(items, Y), lambda dY: replaced(dY, backprop(dY[index]))

    return Step(nodes[i : i + 1], forward, inner)


def match_concatenate(nodes: Sequence[Model], i: int) -> Step:
    branches = [plan(layer) for layer in nodes[i].layers]
    parts = [step for branch in branches for step in branch]
    return Step(nodes[i : i + 1], partial(_concatenate, device_of(nodes[i]), branches), parts)


def _concatenate(device: Device, branches: list[list[Step]], X: Any, is_train: bool) -> Result | None:
    # The input is sequences whose gradients add up, or objects such as docs, which have none.
    source = as_batch(device, X)
    if source is None and not (isinstance(X, list) and X and not hasattr(X[0], "shape")):
        return None
    outputs, backprops = zip(*[run(branch, source or X, is_train) for branch in branches], strict=True)
    batches: list[Any] = [as_batch(device, Y) for Y in outputs]
    if all(batches):
        first, shapes = batches[0], [(batch.rows, batch.width) for batch in batches]
        wrap = first.maker()
    else:
        outputs = tuple(as_matrix(device, Y) for Y in outputs)
        if any(Y is None for Y in outputs):
            return None
        shapes, wrap = [Y.shape for Y in outputs], None
    rows, width = shapes[0][0], sum(shape[1] for shape in shapes)
    if any(shape[0] != rows for shape in shapes):
        return None

    def backprop(dY: Any) -> Any:
        dY, start, gradients = gradient_rows(device, dY, (rows, width)), 0, []
        for callback, (_, columns) in zip(backprops, shapes, strict=True):
            part = device.dense(dY[:, start : start + columns])
            gradients.append(callback(wrap(part) if wrap else part))
            start += columns
        if source is None:
            return gradients[0]
        terms = [gradient_rows(device, dX, (source.rows, source.width)) for dX in gradients]
        return source.maker()(sum(terms[1:], terms[0]))

    def read(start: int, stop: int) -> Array:
        return device.xp.concatenate([batch.read(start, stop) for batch in batches], axis=1)

    if wrap:
        return Batch(device, read, first.lengths, first.is_ragged, width), backprop
    return device.xp.concatenate(outputs, axis=1), backprop
