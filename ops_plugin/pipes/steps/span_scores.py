"""The layers with which spaCy's span finder ends. The span and text classifiers use the logistic too."""

from typing import Any

from ...fusion.batch import Batch, Form, Ownership
from ...fusion.exchange import Value, gradient_rows, input_gradient, is_batch
from ...fusion.step import Result, Step
from ...fusion.steps.routing import ListToArray


class Logistic(Step):
    def takes(self, X: Value, is_train: bool) -> bool:
        return is_batch(X, Form.MATRIX)

    def run(self, X: Batch, is_train: bool) -> Result:
        device = self.device
        ops: Any = self.node.ops
        Y = ops.sigmoid(X.rows)

        def backprop(dY: Value) -> Value:
            dX = ops.backprop_sigmoid(gradient_rows(device, dY, Y.shape), Y)
            return input_gradient(device, dX, None, dY)

        # The backward pass reads Y, so a copy that thinc would make of it later must not be skipped.
        return Batch(device, Y, Y.shape, None, Ownership.STABLE if is_train else Ownership.OURS), backprop


class Flattener(ListToArray):
    """spaCy's flattener does what thinc's `list2array` does."""
