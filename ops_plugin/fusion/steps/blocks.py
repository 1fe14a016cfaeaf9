"""Runs of blocks. Each takes a matrix product and one kernel, which writes the next block's windows."""

from collections.abc import Sequence
from functools import partial
from operator import is_
from typing import NamedTuple
from weakref import ref

from thinc.model import Model

from ...device.array_types import Array
from ...device.base import Device
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.blocks import BlockWeights, Trace, backprop_block, finish_block, row_teamwork
from ...ops.fused.dense import IDENTITY, Activation, add_column_sums
from ...ops.fused.product import Product
from ...ops.fused.spacing import Spacing, close_up, no_spacing, space_out
from ...ops.support.checks import F32
from ...upstream.thinc_internals import parameter_reader
from ..batch import Batch, Form, Ownership
from ..exchange import Value, gradient_rows, input_gradient, is_batch
from ..parameters import gradient, parameter_shape
from ..record import record_of
from ..step import Backprop, Result, Step, Unfused, no_backprop
from .block_pattern import Block, find_blocks

# Prediction takes rows in slabs whose temporaries fit in this. Smaller slabs would leave a large card idle.
SLAB_BYTES = 96 * 2**20


def slab_rows(values_per_row: int) -> int:
    return max(SLAB_BYTES // (F32.itemsize * max(values_per_row, 1)), 1)


class _Located(NamedTuple):
    """A block with the addresses of its weights."""

    block: Block
    product: Product | None
    weights: BlockWeights
    next_window: int


class _Fit(NamedTuple):
    """An input width and weights that were found to fit. It holds no array, so `to_cpu` can free them."""

    width: int
    arrays: list[ref[Array]]
    blocks: list[_Located] | None  # None if some weights have to be copied for each call


class _Recorded(NamedTuple):
    """What one block keeps for the backward pass."""

    X: Array
    activation: Activation
    trace: Trace
    dropout: tuple[int, int, float]
    # The window that X has yet to be given.
    window: int = 0

    def with_windows(self, device: Device) -> Array:
        X = device.dense(self.X)
        return space_out(device, X, no_spacing(len(X)), 0, len(X), self.window)


class _Gradient(NamedTuple):
    """A block's input gets its gradient in two parts, either of which may be missing."""

    by_residual: Array | None
    by_windows: Array | None


class Blocks(Step):
    records = True

    def __init__(self, nodes: Sequence[Model], blocks: Sequence[Block]) -> None:
        super().__init__(nodes)
        self._blocks = blocks
        # How many rows to each side a row's result depends on.
        self._margin = sum(block.window for block in blocks)
        parameters = [(block.product, name) for block in blocks if block.product for name in "Wb"]
        parameters += [(block.norm, name) for block in blocks if block.norm for name in "Gb"]
        self._read_parameters = parameter_reader(parameters)
        self._n_products = sum(bool(b.product) for b in blocks)
        self._last_fit = _Fit(0, [], None)

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        return starting_at(nodes) or Unfused(nodes[0], "its rows do not fit a block's registers")

    def reach(self, form: Form | None) -> float:
        return self._margin

    def takes(self, X: Value, is_train: bool) -> bool:
        if not is_batch(X, Form.MATRIX):
            return False
        arrays = self._read_parameters()
        if self._is_last_fit(arrays, X.width):
            return True
        if not self._weights_fit(X.width):
            return False
        are_dense = all(map(self.device.is_dense, arrays))
        self._last_fit = _Fit(
            X.width, list(map(ref, arrays)), self._locate(arrays, X.width) if are_dense else None
        )
        return True

    def _is_last_fit(self, arrays: Sequence[Array], width: int) -> bool:
        known = self._last_fit
        return known.width == width and all(map(is_, [old() for old in known.arrays], arrays))

    def _weights_fit(self, width: int) -> bool:
        """If they do not fit the input or each other, the layers' own functions will say so."""
        device = self.device
        for block in self._blocks:
            n_outputs = width
            if block.product:
                bias = parameter_shape(device, block.product, "b")
                n_inputs = (2 * block.window + 1) * width
                if len(bias) not in (1, 2) or parameter_shape(device, block.product, "W") != (
                    *bias,
                    n_inputs,
                ):
                    return False
                n_outputs = bias[0]
            if block.norm and any(parameter_shape(device, block.norm, name) != (n_outputs,) for name in "Gb"):
                return False
            if (block.has_residual and n_outputs != width) or not row_teamwork(n_outputs):
                return False
            width = n_outputs
        return True

    def _locate(self, arrays: Sequence[Array], width: int) -> list[_Located]:
        address, located = self.device.address, []
        of_products, of_norms = iter(arrays), iter(arrays[2 * self._n_products :])
        next_windows = [*(block.window for block in self._blocks[1:]), 0]
        for block, next_window in zip(self._blocks, next_windows, strict=True):
            product, bias_address, pieces = None, None, 1
            if block.product:
                W, bias = next(of_products), next(of_products)
                product = Product(address(W), bias.size, W.shape[-1], record_of(block.product).tf32)
                width, pieces, bias_address = len(bias), bias.size // len(bias), address(bias)
            G, b = (address(next(of_norms)), address(next(of_norms))) if block.norm else (None, None)
            located.append(
                _Located(block, product, BlockWeights(width, pieces, bias_address, G, b), next_window)
            )
        return located

    def run(self, X: Batch, is_train: bool) -> Result:
        return self.run_spaced(X, no_spacing(X.n_rows), is_train)

    def run_spaced(self, X: Batch, spacing: Spacing, is_train: bool) -> tuple[Batch, Backprop]:
        """Runs as if there were rows of zeros around each sequence, and gives only the sequences' rows."""
        arrays, blocks = self._read_parameters(), self._last_fit.blocks
        if blocks is None or not self._is_last_fit(arrays, X.width):
            arrays = list(map(self.device.dense, arrays))
            blocks = self._locate(arrays, X.width)
        if not is_train:
            return Batch.of(self.device, self._predict(blocks, X, spacing)), no_backprop
        Y, backprop = self._train(blocks, X, spacing)
        return Y, partial(_while_holding, arrays, backprop)

    def _first_input(self, X: Batch, spacing: Spacing, start: int, stop: int) -> Array:
        """The first block's input, for these of the spaced rows."""
        first = self._blocks[0]
        window = first.window
        if spacing.pad:
            return space_out(self.device, X.rows, spacing, start, stop - start, window)
        if first.product and not (window or first.has_residual) and stop - start == X.n_rows:
            # Only the product reads the rows, and it takes most views where they lie.
            return X.matrix
        rows = X.read(start, stop)
        return space_out(self.device, rows, spacing, 0, len(rows), window) if window else rows

    def _forward(self, blocks: Sequence[_Located], X: Array, tape: list[_Recorded] | None = None) -> Array:
        for block, product, weights, next_window in blocks:
            Z = X if product is None else product.forward(self.device, X)
            dropout = KEEP_ALL
            if tape is not None and block.dropout and block.dropout.attrs["is_enabled"]:
                dropout = draw(block.dropout.attrs["dropout_rate"])
            residual, windows = X if block.has_residual else None, (block.window, next_window)
            activation = block.read_activation() if block.read_activation else IDENTITY
            Y, trace = finish_block(
                self.device, Z, weights, activation, residual, windows, dropout, tape is not None
            )
            if tape is not None:
                tape.append(_Recorded(X, activation, trace, dropout))
            X = Y
            # The next product can then reuse this one's memory.
            del Z
        return X

    def _predict(self, blocks: Sequence[_Located], X: Batch, spacing: Spacing) -> Array:
        device, width = self.device, blocks[-1].weights.width
        values_per_row = (
            max([each.product.n_outputs + each.product.n_inputs if each.product else 0 for each in blocks])
            + 3 * width
        )
        most_rows = slab_rows(values_per_row)
        if spacing.rows <= most_rows and not spacing.pad:
            return self._forward(blocks, self._first_input(X, spacing, 0, spacing.rows))
        out = device.empty((X.n_rows, width), F32)
        for start in range(0, spacing.rows, most_rows):
            stop = min(start + most_rows, spacing.rows)
            # With a margin on both sides, the cut changes nothing.
            first, last = max(start - self._margin, 0), min(stop + self._margin, spacing.rows)
            Y = self._forward(blocks, self._first_input(X, spacing, first, last))
            close_up(device, out, Y[start - first : stop - first], spacing, start)
            del Y
        return out

    def _train(self, blocks: Sequence[_Located], X: Batch, spacing: Spacing) -> tuple[Batch, Backprop]:
        device, window = self.device, self._blocks[0].window
        tape: list[_Recorded] = []
        Y = self._forward(blocks, self._first_input(X, spacing, 0, spacing.rows), tape)
        if not spacing.pad and (not window or X.ownership is Ownership.OURS):
            # As in thinc, the backward pass reads an input with no window where it lies, and not a copy.
            # Rows that nobody else can change get their windows again then, which saves keeping those.
            tape[0] = tape[0]._replace(X=X.matrix, window=window)
        x_shape, y_shape = X.shape, (X.n_rows, Y.shape[1])
        if spacing.pad:
            Y = close_up(device, device.empty(y_shape, F32), Y, spacing, 0)

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, y_shape)
            parts = _Gradient(space_out(device, dY, spacing, 0, spacing.rows) if spacing.pad else dY, None)
            for each, recorded in zip(reversed(blocks), reversed(tape), strict=True):
                parts = self._backward(each, recorded, parts)
            dX = parts.by_windows
            if dX is None or parts.by_residual is not None or window or spacing.pad:
                dX = close_up(device, device.empty(x_shape, F32), parts.by_residual, spacing, 0, dX, window)
            return input_gradient(device, dX, None, d_output)

        return Batch.of(device, Y), backprop

    def _backward(self, located: _Located, recorded: _Recorded, dY: _Gradient) -> _Gradient:
        device, (block, product, weights, next_window) = self.device, located
        layer, norm = block.product, block.norm
        gradients = (
            gradient(device, norm, "G") if norm else None,
            gradient(device, norm, "b") if norm else None,
            gradient(device, layer, "b") if layer else None,
        )
        dZ, by_residual, sums = backprop_block(
            device,
            (*dY, next_window),
            weights,
            recorded.activation,
            recorded.trace,
            recorded.dropout,
            gradients,
            block.has_residual,
        )
        if layer is None or product is None:
            add_column_sums(device, sums)
            return _Gradient(by_residual, dZ)
        dW = gradient(device, layer, "W")
        if not recorded.window:
            return _Gradient(by_residual, product.backprop(device, dW, dZ, device.dense(recorded.X), sums))
        # One product at a time lets the gradient of the windows take over their memory.
        add_column_sums(device, sums)
        del sums
        product.add_gradient(device, dW, dZ, recorded.with_windows(device))
        return _Gradient(by_residual, product.input_gradient(device, dZ))


def starting_at(nodes: Sequence[Model]) -> Blocks | None:
    """The run of blocks that starts at the first of these layers, if one does."""
    blocks = find_blocks(nodes)
    return Blocks(nodes[: sum(block.n_layers for block in blocks)], blocks) if blocks else None


def _while_holding(weights: Sequence[Array], backprop: Backprop, dY: Value) -> Value:
    """The backward pass reads these weights by address, even if the layers have others by then."""
    return backprop(dY)
