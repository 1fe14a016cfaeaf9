"""Runs of blocks: each is some of window, matrix product, activation, norm, dropout and residual."""

from collections.abc import Sequence
from operator import is_
from typing import Any, NamedTuple

import numpy
from thinc.model import Model

from ...device.arrays import Array
from ...device.base import Device
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.blocks import MAX_PIECES, BlockWeights, backprop_block, finish_block, row_plan
from ...ops.fused.spacing import Spacing, close_up, space_out, spacing_of
from ...ops.gemm import matmul
from ...ops.support.checks import F32
from ..batch import Batch, as_matrix, gradient_rows
from ..parameters import gradient, parameter, stored
from ..plan import Result, Step, device_of, in_sequence, kind_at, kind_of, thinc_forward, uses_tf32

WINDOW, MAXOUT, MISH, LINEAR, NORM, DROPOUT, RESIDUAL = map(
    thinc_forward, ("expand_window", "maxout", "mish", "linear", "layernorm", "dropout", "residual")
)
# Prediction takes rows in pieces whose temporaries fit in this. Smaller pieces would leave a large card idle.
PIECE_BYTES = 96 * 2**20


class _Block(NamedTuple):
    window: int
    dense: Model | None
    norm: Model | None
    dropout: Model | None
    has_residual: bool = False


class _Loaded(NamedTuple):
    block: _Block
    W: Array
    weights: BlockWeights
    next_window: int
    tf32: bool


def _match_block(nodes: Sequence[Model], start: int) -> tuple[_Block, int] | None:
    """The block that starts here, and where it ends."""
    if kind_at(nodes, start) is RESIDUAL:
        inner = in_sequence(nodes[start].layers[0])
        found = _match_block(inner, 0)
        if found is None or found[1] < len(inner) or found[0].has_residual:
            return None
        return _Block(*found[0][:-1], True), start + 1
    parts: list[Any] = []
    end = start
    for kinds in ((WINDOW,), (MAXOUT, MISH, LINEAR), (NORM,), (DROPOUT,)):
        is_here = kind_at(nodes, end) in kinds
        parts.append(nodes[end] if is_here else None)
        end += is_here
    window, dense, norm, dropout = parts
    if (window and not dense) or not (norm or (dense and kind_of(dense) is not LINEAR)):
        return None
    width, pieces = (dense or norm)._dims["nO"], dense._dims.get("nP") if dense else 1
    if (width and not row_plan(width)) or (pieces or 1) > MAX_PIECES:
        return None
    return _Block(int(window.attrs["window_size"]) if window else 0, dense, norm, dropout), end


def match_stack(nodes: Sequence[Model], start: int) -> Step | str:
    blocks, end = [], start
    while found := _match_block(nodes, end):
        blocks.append(found[0])
        end = found[1]
    if blocks:
        return Step(nodes[start:end], Stack(device_of(nodes[start]), blocks))
    if kind_of(nodes[start]) in (MAXOUT, MISH, NORM):
        return "its rows do not fit a block's registers"
    return "it is fused only as part of a Maxout, Mish or LayerNorm block"


class Stack:
    def __init__(self, device: Device, blocks: Sequence[_Block]) -> None:
        self._device, self._blocks = device, blocks
        # How many rows to each side a row's result depends on.
        self.reach = sum(block.window for block in blocks)
        layers = [layer for block in blocks for layer in (block.dense, block.norm) if layer]
        self._parameters = [(layer, name) for layer in layers for name in layer.param_names]
        self._last: tuple[int, list[Array], list[_Loaded] | None] = 0, [], None

    def __call__(self, X: Any, is_train: bool) -> Result | None:
        X = as_matrix(self._device, X)
        return (
            None if X is None else self.over(Batch(self._device, X, numpy.array([len(X)]), True), 0, is_train)
        )

    def over(self, batch: Batch, pad: int, is_train: bool) -> Result | None:
        """Runs on the batch's rows with `pad` rows of zeros around each sequence. Gives a matrix."""
        loaded = self._load(batch.width)
        if loaded is None:
            return None
        spacing = spacing_of(self._device, batch.lengths, batch.rows, pad)
        return (
            self._train(loaded, batch, spacing) if is_train else (self._predict(loaded, batch, spacing), None)
        )

    def _load(self, width: int) -> list[_Loaded] | None:
        arrays = [stored(layer, name) for layer, name in self._parameters]
        last_width, last_arrays, loaded = self._last
        if loaded is None or width != last_width or not all(map(is_, arrays, last_arrays)):
            loaded = self._check_weights(width)
            # A copy of a strided array would miss the optimizer's next update.
            if loaded and all(self._device.dense(array) is array for array in arrays):
                self._last = width, arrays, loaded
        return loaded

    def _check_weights(self, width: int) -> list[_Loaded] | None:
        """None if the weights do not fit the input or each other, which the layers' own functions report."""
        device, loaded = self._device, []
        for block, next_window in zip(self._blocks, [*(b.window for b in self._blocks[1:]), 0], strict=True):
            W = bias = G = b = None
            nO, pieces, dense = width, 1, block.dense
            if dense:
                W, bias = parameter(device, dense, "W"), parameter(device, dense, "b")
                if W is None or bias is None or W.shape != (*bias.shape, (2 * block.window + 1) * width):
                    return None
                nO, pieces = bias.shape if bias.ndim == 2 else (bias.size, 1)
                W = W.reshape(nO * pieces, -1)
            if block.norm:
                G, b = parameter(device, block.norm, "G"), parameter(device, block.norm, "b")
                if G is None or b is None or not G.shape == b.shape == (nO,):
                    return None
            if (block.has_residual and nO != width) or not row_plan(nO):
                return None
            weights = BlockWeights(nO, pieces, bool(dense and kind_of(dense) is MISH), bias, G, b)
            loaded.append(_Loaded(block, W, weights, next_window, bool(dense and uses_tf32(dense))))
            width = nO
        return loaded

    def _enter(self, batch: Batch, spacing: Spacing, start: int, stop: int) -> Array:
        """The first block's input, for these spaced rows."""
        window = self._blocks[0].window
        if spacing.pad:
            return space_out(self._device, batch.data, spacing, start, stop - start, window)
        X = batch.read(start, stop)
        return space_out(self._device, X, spacing, 0, len(X), window) if window else X

    def _forward(self, loaded: Sequence[_Loaded], X: Array, tape: list[Any] | None = None) -> Array:
        for block, W, weights, next_window, tf32 in loaded:
            Z = X if W is None else matmul(self._device, X, W, trans_b=True, tf32=tf32)
            dropout = KEEP_ALL
            if tape is not None and block.dropout and block.dropout.attrs["is_enabled"]:
                dropout = draw(block.dropout.attrs["dropout_rate"])
            residual, windows = X if block.has_residual else None, (block.window, next_window)
            Y, trace = finish_block(self._device, Z, weights, residual, windows, dropout, tape is not None)
            if tape is not None:
                tape.append((X, trace, dropout))
            X, Z = Y, None
        return X

    def _predict(self, loaded: Sequence[_Loaded], batch: Batch, spacing: Spacing) -> Array:
        device, width = self._device, loaded[-1].weights.width
        row_values = max(sum(each.W.shape) if each.W is not None else 0 for each in loaded) + 3 * width
        step, reach = max(PIECE_BYTES // (4 * row_values), 1), self.reach
        if spacing.rows <= step and not spacing.pad:
            return self._forward(loaded, self._enter(batch, spacing, 0, spacing.rows))
        out = device.empty((batch.rows, width), F32)
        for start in range(0, spacing.rows, step):
            # With this margin the cut changes nothing.
            first, stop = max(start - reach, 0), min(start + step, spacing.rows)
            Y = self._forward(loaded, self._enter(batch, spacing, first, min(stop + reach, spacing.rows)))
            close_up(device, out, Y[start - first : stop - first], spacing, start)
            del Y
        return out

    def _train(self, loaded: Sequence[_Loaded], batch: Batch, spacing: Spacing) -> Result:
        device, tape = self._device, []  # type: ignore[var-annotated]
        Y = self._forward(loaded, self._enter(batch, spacing, 0, spacing.rows), tape)
        x_shape, y_shape = (batch.rows, batch.width), (batch.rows, Y.shape[1])
        if spacing.pad:
            Y = close_up(device, device.empty(y_shape, F32), Y, spacing, 0)

        def backprop(dY: Any) -> Array:
            plain, windowed = gradient_rows(device, dY, y_shape), None
            if spacing.pad:
                plain = space_out(device, plain, spacing, 0, spacing.rows)
            for each, recorded in zip(reversed(loaded), reversed(tape), strict=True):
                plain, windowed = self._backward(each, plain, windowed, *recorded)
            window = self._blocks[0].window
            if plain is None and not window and not spacing.pad:
                return windowed
            return close_up(device, device.empty(x_shape, F32), plain, spacing, 0, windowed, window)

        return Y, backprop

    def _backward(
        self, loaded: _Loaded, plain: Array, windowed: Array, X: Array, trace: Any, dropout: Any
    ) -> tuple[Array, Array]:
        """Takes and gives a gradient in two parts: what came by a residual, and what came by the windows."""
        device, (block, W, weights, next_window, tf32) = self._device, loaded
        norm = block.norm
        dG, db = (gradient(device, norm, "G"), gradient(device, norm, "b")) if norm else (None, None)
        gradients = dG, db, gradient(device, block.dense, "b") if block.dense else None
        dY = plain, windowed, next_window
        dZ, plain = backprop_block(device, dY, weights, trace, dropout, gradients, block.has_residual)
        if not block.dense:
            return plain, dZ
        matmul(
            device, dZ, X, trans_a=True, out=gradient(device, block.dense, "W"), accumulate=True, tf32=tf32
        )
        return plain, matmul(device, dZ, W, tf32=tf32)
