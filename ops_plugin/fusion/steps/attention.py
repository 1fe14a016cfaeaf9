"""Parametric attention: each row is weighted by how well its key fits one learned query."""

from collections.abc import Iterator, Sequence

from thinc.model import Model

from ...ops.fused.attention import (
    attend_and_sum,
    backprop_attend_and_sum,
    fits_in_blocks,
    row_dots,
    softmax_of_short_sequences,
    weigh_rows,
)
from ...ops.fused.dense import add_arrays, backprop_bias
from ...ops.gemm import matmul
from ...ops.softmax import SEQUENCE_LIMIT, launch_softmax
from ...ops.support.slices import Slicing
from ...upstream.thinc_internals import thinc_forward
from ..batch import Batch, Form
from ..exchange import Value, adopt, export, gradient_rows, input_gradient, is_batch
from ..parameters import gradient, parameter, parameter_shape
from ..planner import kind_at, plan_for
from ..size_classes import MOST_ROWS
from ..step import Note, Plan, Result, Step, finish_in_own_forward
from .reductions import Sum

_SUM = thinc_forward("reduce_sum")


class Attention(Step):
    records = True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        # A copied layer has lost its references, but not its sublayer.
        self._make_keys = plan_for(self.node.layers[0]) if self.node.layers else Plan([])
        self.parts = [self._make_keys]

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        is_summed = kind_at(nodes, 1) is _SUM and not nodes[0].layers
        return SummedAttention(nodes[:2]) if is_summed else cls(nodes[:1])

    def takes(self, X: Value, is_train: bool) -> bool:
        is_sound = is_batch(X, Form.RAGGED) and X.layout.lengths.cover(X.n_rows)
        has_query = len(parameter_shape(self.device, self.node, "Q")) == 1
        return is_sound and has_query and self._takes_keys_from_first_layer()

    def _takes_keys_from_first_layer(self) -> bool:
        """thinc follows a reference, which a program may point at another layer."""
        node = self.node
        return not node.has_ref("key_transform") or node.get_ref("key_transform") is node.layers[0]

    def describe(self) -> Iterator[Note]:
        yield Note(self.node, None)
        yield from self._make_keys.describe()

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout, rows = self.device, X.layout, X.viewed(None)
        if not self._make_keys.is_fused:
            # If an unknown layer overwrites its input, thinc goes on with what it wrote.
            rows = adopt(device, export(rows))
        keys, backprop_keys = self._make_keys.run(rows, is_train)
        keys, Q = adopt(device, keys), parameter(device, self.node, "Q").reshape(-1, 1)
        if not is_batch(keys, Form.MATRIX) or keys.shape != (X.n_rows, len(Q)):
            return finish_in_own_forward(self.node, rows.viewed(layout), [(keys, backprop_keys)], is_train)
        values, K, are_own_keys = rows.matrix, keys.matrix, keys is rows
        sequences, weights = layout.lengths.for_kernels, matmul(device, device.dense(K), Q)
        each_sequence = Slicing.ragged(sequences, 1, 1)
        if sequences.longest <= MOST_ROWS:
            softmax_of_short_sequences(device, weights, sequences)
        else:
            launch_softmax(device, "softmax", each_sequence, weights, weights, 1.0, SEQUENCE_LIMIT)

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, values.shape)
            d_scores = row_dots(device, device.dense(values), dY)
            launch_softmax(device, "backprop_softmax", each_sequence, d_scores, d_scores, weights, 1.0)
            # A product with one column is too long for our kernel, and cuBLAS is slow to start it.
            backprop_bias(
                device, gradient(device, self.node, "Q"), weigh_rows(device, device.dense(K), d_scores)
            )
            if are_own_keys:
                dX = weigh_rows(device, dY, weights, d_scores, Q)
            else:
                by_keys = backprop_keys(Batch.of(device, matmul(device, d_scores, Q, trans_b=True)))
                by_values = weigh_rows(device, dY, weights)
                dX = add_arrays(device, by_values, gradient_rows(device, by_keys, values.shape))
            return input_gradient(device, dX, layout, d_output)

        return Batch.of(device, weigh_rows(device, rows.rows, weights), layout), backprop


class SummedAttention(Step):
    """Attention with no transform of its keys, and the sum behind it. Training takes a kernel each way."""

    gives, records = Form.MATRIX, True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._attention = Attention(nodes[:1])
        self._in_turn = Plan([self._attention, Sum(nodes[1:])])
        self.parts = [self._in_turn]

    def takes(self, X: Value, is_train: bool) -> bool:
        return self._attention.takes(X, is_train)

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout, Q = self.device, X.layout, parameter(self.device, self.node, "Q")
        if not (is_train and len(Q) == X.width and fits_in_blocks(layout.lengths.for_kernels, X.width)):
            return self._in_turn.run(X, is_train)
        rows, sequences = X.matrix, layout.lengths.for_kernels
        Y, weights = attend_and_sum(device, device.dense(rows), Q, sequences)
        shape = Y.shape

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, shape)
            dX, dQ_terms = backprop_attend_and_sum(device, dY, weights, device.dense(rows), Q, sequences)
            backprop_bias(device, gradient(device, self.node, "Q"), dQ_terms)
            return input_gradient(device, dX, layout, d_output)

        return Batch.of(device, Y), backprop
