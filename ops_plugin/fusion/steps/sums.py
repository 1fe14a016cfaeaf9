"""`residual` and `add`, around any layers that we know."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy
from thinc.model import Model

from ...ops.fused.dense import add_arrays
from ..batch import Batch, Form
from ..exchange import Value, adopt, gradient_rows, input_gradient, is_batch, is_ids_input
from ..planner import plan_for
from ..step import Result, Step, finish_in_own_forward
from . import blocks


class _OfBranches(Step):
    records = True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self.parts = [plan_for(layer) for layer in self.node.layers]
        # Where the input may be overwritten, thinc's own function has to run.
        self._knows_branches = self.is_fused

    @property
    def is_fused(self) -> bool:
        """thinc adds to the first branch's output in place, and that branch may give its input back."""
        return bool(self.parts) and self.parts[0].makes_new_rows and super().is_fused


class Residual(_OfBranches):
    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        return blocks.starting_at(nodes) or cls(nodes[:1])

    def takes(self, X: Value, is_train: bool) -> bool:
        return self._knows_branches and type(X) is Batch

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout, shape = self.device, X.layout_if_any, X.shape
        # Rows that are computed on demand would otherwise be computed twice.
        rows = X.rows
        Y, backprop_branch = self.parts[0].run(X, is_train)
        Y = adopt(device, Y)
        if not _is_shaped_like(Y, X):
            return finish_in_own_forward(self.node, X, [(Y, backprop_branch)], is_train)

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, shape)
            dX = gradient_rows(device, backprop_branch(Batch.of(device, dY, layout)), shape)
            return input_gradient(device, add_arrays(device, dY, dX), layout, d_output)

        return Batch.of(device, add_arrays(device, rows, Y.rows), layout), backprop


def _is_shaped_like(Y: Value, X: Batch) -> bool:
    if not is_batch(Y, X.form) or Y.shape != X.shape:
        return False
    return X.form is not Form.LIST or numpy.array_equal(Y.lengths, X.lengths)


class Add(_OfBranches):
    """Only for branches that give matrices. thinc would join lists end to end."""

    def takes(self, X: Value, is_train: bool) -> bool:
        return self._knows_branches and (is_batch(X, Form.MATRIX) or is_ids_input(self.device, X))

    def run(self, X: Value, is_train: bool) -> Result:
        device, results = self.device, list[Result]()
        for branch in self.parts:
            Y, backprop_branch = branch.run(X, is_train)
            results.append((adopt(device, Y), backprop_branch))
            Y, first = results[-1][0], results[0][0]
            if not is_batch(Y, Form.MATRIX) or Y.shape != first.shape:
                return finish_in_own_forward(self.node, X, results, is_train)
        total = reduce(partial(add_arrays, device), [Y.rows for Y, _ in results])
        backprops, y_shape = [backprop for _, backprop in results], total.shape
        x_shape = X.shape if type(X) is Batch else None

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, y_shape)
            terms = [each(Batch.of(device, dY)) for each in backprops]
            if x_shape is None:
                # The gradient of ids is zero in every branch.
                return terms[0]
            dX = reduce(partial(add_arrays, device), [gradient_rows(device, term, x_shape) for term in terms])
            return input_gradient(device, dX, None, d_output)

        return Batch.of(device, total), backprop
