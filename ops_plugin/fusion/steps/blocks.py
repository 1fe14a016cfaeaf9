"""Runs of blocks. Each takes a matrix product and one kernel, which writes the next block's windows."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import ref

from thinc.model import Model

from ...device.arrays import Array
from ...ops.dropout import KEEP_ALL, draw
from ...ops.fused.blocks import BlockWeights, Trace, backprop_block, finish_block, row_teamwork
from ...ops.fused.spacing import Spacing, close_up, no_spacing, space_out
from ...ops.gemm import matmul
from ...ops.support.checks import F32
from ..batch import Batch, Form
from ..exchange import Value, gradient_rows, input_gradient, is_batch
from ..parameters import gradient, parameter, parameter_shape
from ..record import kind_of, record_of
from ..step import Backprop, Result, Step, Unfused, no_backprop
from ..thinc_internals import stored_parameter
from .block_pattern import MISH, Block, find_blocks, why_no_block

# Prediction takes rows in slabs whose temporaries fit in this. Smaller slabs would leave a large card idle.
SLAB_BYTES = 96 * 2**20


class _Loaded(NamedTuple):
    """A block with its weights, for the length of one call."""

    block: Block
    W: Array | None
    weights: BlockWeights
    next_window: int
    tf32: bool


class _Recorded(NamedTuple):
    """What one block keeps for the backward pass."""

    X: Array
    trace: Trace
    dropout: tuple[int, int, float]


class _Gradient(NamedTuple):
    """A block's input gets its gradient in two parts, either of which may be missing."""

    by_residual: Array | None
    by_windows: Array | None


class Blocks(Step):
    def __init__(self, nodes: Sequence[Model], blocks: Sequence[Block]) -> None:
        super().__init__(nodes)
        self._blocks = blocks
        # How many rows to each side a row's result depends on.
        self._margin = sum(block.window for block in blocks)
        self._next_windows = [*(block.window for block in blocks[1:]), 0]
        self._uses_mish = [bool(block.product and kind_of(block.product) is MISH) for block in blocks]
        self._uses_tf32 = [bool(block.product and record_of(block.product).tf32) for block in blocks]
        layers = [layer for block in blocks for layer in (block.product, block.norm) if layer]
        self._parameters = [(layer, name) for layer in layers for name in layer.param_names]
        # The input width and the weights that last fitted each other. Weak references let `to_cpu` free them.
        self._last_fit: tuple[int, list[ref[Array]]] = 0, []

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        blocks = find_blocks(nodes)
        if not blocks:
            return Unfused(nodes[0], why_no_block(nodes[0]))
        return cls(nodes[: sum(block.n_layers for block in blocks)], blocks)

    def reach(self, form: Form | None) -> float:
        return self._margin

    def takes(self, X: Value, is_train: bool) -> bool:
        if not is_batch(X, Form.MATRIX):
            return False
        arrays = [stored_parameter(layer, name) for layer, name in self._parameters]
        width, known = self._last_fit
        if width == X.width and all([old() is new for old, new in zip(known, arrays, strict=True)]):
            return True
        if not self._weights_fit(X.width):
            return False
        self._last_fit = X.width, list(map(ref, arrays))
        return True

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

    def _load(self, width: int) -> list[_Loaded]:
        device, loaded = self.device, []
        settings = zip(self._blocks, self._next_windows, self._uses_mish, self._uses_tf32, strict=True)
        for block, next_window, is_mish, tf32 in settings:
            W = bias = G = b = None
            pieces = 1
            if block.product:
                W, bias = parameter(device, block.product, "W"), parameter(device, block.product, "b")
                width = len(bias)
                pieces = bias.size // width
                W = W.reshape(width * pieces, -1)
            if block.norm:
                G, b = parameter(device, block.norm, "G"), parameter(device, block.norm, "b")
            loaded.append(
                _Loaded(block, W, BlockWeights(width, pieces, is_mish, bias, G, b), next_window, tf32)
            )
        return loaded

    def run(self, X: Batch, is_train: bool) -> Result:
        return self.run_spaced(X, no_spacing(X.n_rows), is_train)

    def run_spaced(self, X: Batch, spacing: Spacing, is_train: bool) -> tuple[Batch, Backprop]:
        """Runs as if there were rows of zeros around each sequence, and gives only the sequences' rows."""
        loaded = self._load(X.width)
        if is_train:
            return self._train(loaded, X, spacing)
        return Batch.of(self.device, self._predict(loaded, X, spacing)), no_backprop

    def _first_input(self, X: Batch, spacing: Spacing, start: int, stop: int) -> Array:
        """The first block's input, for these of the spaced rows."""
        window = self._blocks[0].window
        if spacing.pad:
            return space_out(self.device, X.rows, spacing, start, stop - start, window)
        rows = X.read(start, stop)
        return space_out(self.device, rows, spacing, 0, len(rows), window) if window else rows

    def _forward(self, loaded: Sequence[_Loaded], X: Array, tape: list[_Recorded] | None = None) -> Array:
        for block, W, weights, next_window, tf32 in loaded:
            Z = X if W is None else matmul(self.device, X, W, trans_b=True, tf32=tf32)
            dropout = KEEP_ALL
            if tape is not None and block.dropout and block.dropout.attrs["is_enabled"]:
                dropout = draw(block.dropout.attrs["dropout_rate"])
            residual, windows = X if block.has_residual else None, (block.window, next_window)
            Y, trace = finish_block(self.device, Z, weights, residual, windows, dropout, tape is not None)
            if tape is not None:
                tape.append(_Recorded(X, trace, dropout))
            X = Y
            # The next product can then reuse this one's memory.
            del Z
        return X

    def _predict(self, loaded: Sequence[_Loaded], X: Batch, spacing: Spacing) -> Array:
        device, width = self.device, loaded[-1].weights.width
        values_per_row = max([0 if each.W is None else sum(each.W.shape) for each in loaded]) + 3 * width
        slab_rows = max(SLAB_BYTES // (F32.itemsize * values_per_row), 1)
        if spacing.rows <= slab_rows and not spacing.pad:
            return self._forward(loaded, self._first_input(X, spacing, 0, spacing.rows))
        out = device.empty((X.n_rows, width), F32)
        for start in range(0, spacing.rows, slab_rows):
            stop = min(start + slab_rows, spacing.rows)
            # With a margin on both sides, the cut changes nothing.
            first, last = max(start - self._margin, 0), min(stop + self._margin, spacing.rows)
            Y = self._forward(loaded, self._first_input(X, spacing, first, last))
            close_up(device, out, Y[start - first : stop - first], spacing, start)
            del Y
        return out

    def _train(self, loaded: Sequence[_Loaded], X: Batch, spacing: Spacing) -> tuple[Batch, Backprop]:
        device, window = self.device, self._blocks[0].window
        tape: list[_Recorded] = []
        Y = self._forward(loaded, self._first_input(X, spacing, 0, spacing.rows), tape)
        if not window and not spacing.pad:
            # As in thinc, the backward pass reads the input where it lies, and not a copy.
            tape[0] = tape[0]._replace(X=X.matrix)
        x_shape, y_shape = X.shape, (X.n_rows, Y.shape[1])
        if spacing.pad:
            Y = close_up(device, device.empty(y_shape, F32), Y, spacing, 0)

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, y_shape)
            parts = _Gradient(space_out(device, dY, spacing, 0, spacing.rows) if spacing.pad else dY, None)
            for each, recorded in zip(reversed(loaded), reversed(tape), strict=True):
                parts = self._backward(each, recorded, parts)
            dX = parts.by_windows
            if dX is None or parts.by_residual is not None or window or spacing.pad:
                dX = close_up(device, device.empty(x_shape, F32), parts.by_residual, spacing, 0, dX, window)
            return input_gradient(device, dX, None, d_output)

        return Batch.of(device, Y), backprop

    def _backward(self, loaded: _Loaded, recorded: _Recorded, dY: _Gradient) -> _Gradient:
        device, (block, W, weights, next_window, tf32) = self.device, loaded
        product, norm = block.product, block.norm
        gradients = (
            gradient(device, norm, "G") if norm else None,
            gradient(device, norm, "b") if norm else None,
            gradient(device, product, "b") if product else None,
        )
        dZ, by_residual = backprop_block(
            device,
            (*dY, next_window),
            weights,
            recorded.trace,
            recorded.dropout,
            gradients,
            block.has_residual,
        )
        if product is None or W is None:
            return _Gradient(by_residual, dZ)
        dW = gradient(device, product, "W")
        matmul(device, dZ, device.dense(recorded.X), trans_a=True, out=dW, accumulate=True, tf32=tf32)
        return _Gradient(by_residual, matmul(device, dZ, W, tf32=tf32))
