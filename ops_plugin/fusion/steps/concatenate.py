"""Branches whose outputs are joined side by side."""

from collections.abc import Sequence
from functools import partial, reduce

from thinc.model import Model

from ...device.array_types import Array
from ...ops.fused.dense import side_by_side
from ..batch import Batch, Form, Layout
from ..exchange import StandIn, Value, adopt, gradient_rows, input_gradient, is_ids_input
from ..planner import plan_for
from ..step import Backprop, Result, Step, finish_in_own_forward


class Concatenate(Step):
    records = True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self.parts = [plan_for(layer) for layer in self.node.layers]
        self.gives = self.parts[0].gives if self.parts else None
        # An unknown layer may overwrite what the branches share, so thinc's own function has to run those.
        self._knows_branches = bool(self.parts) and self.is_fused

    def takes(self, X: Value, is_train: bool) -> bool:
        return self._knows_branches and (
            type(X) is Batch or _is_list_of_objects(X) or is_ids_input(self.device, X)
        )

    def run(self, X: Value, is_train: bool) -> Result:
        results = [branch.run(X, is_train) for branch in self.parts]
        outputs = [adopt(self.device, Y) for Y, _ in results]
        if not _fit_side_by_side(outputs):
            return _with_list_gradients_added(X, *finish_in_own_forward(self.node, X, results, is_train))
        layout = outputs[0].layout_if_any
        widths = [output.width for output in outputs]

        def read(start: int, stop: int) -> Array:
            return side_by_side(self.device, [each.read(start, stop) for each in outputs])

        Y = Batch(self.device, read, (outputs[0].n_rows, sum(widths)), layout)
        branches = [(backprop, width) for (_, backprop), width in zip(results, widths, strict=True)]
        backprop_branches = partial(self._backprop_branches, branches, Y.shape, layout)
        if type(X) is not Batch:
            # Docs and ids have no gradient, so any branch's answer will do.
            return Y, lambda dY: backprop_branches(dY)[0]
        x_shape, x_layout = X.shape, X.layout_if_any

        def backprop(dY: Value) -> Value:
            terms = [gradient_rows(self.device, dX, x_shape) for dX in backprop_branches(dY)]
            return input_gradient(
                self.device, reduce(partial(self.device.compute, "add"), terms), x_layout, dY
            )

        return Y, backprop

    def run_unfused(self, X: Value, is_train: bool) -> Result:
        return _with_list_gradients_added(X, *super().run_unfused(X, is_train))

    def _backprop_branches(
        self, branches: list[tuple[Backprop, int]], shape: tuple[int, ...], layout: Layout | None, dY: Value
    ) -> list[Value]:
        device, gradients, start = self.device, [], 0
        d_joined = gradient_rows(device, dY, shape)
        for backprop, width in branches:
            gradients.append(
                backprop(Batch.of(device, device.dense(d_joined[:, start : start + width]), layout))
            )
            start += width
        return gradients


def _is_list_of_objects(X: Value) -> bool:
    return isinstance(X, StandIn) or (isinstance(X, list) and len(X) > 0 and not hasattr(X[0], "shape"))


def _fit_side_by_side(outputs: Sequence[Value]) -> bool:
    return all(type(Y) is Batch for Y in outputs) and len({(Y.form, Y.n_rows) for Y in outputs}) == 1


def _with_list_gradients_added(X: Value, Y: Value, backprop: Backprop) -> Result:
    """For a list of arrays, thinc joins its branches' lists of gradients end to end. They should be added."""
    if type(X) is Batch and X.form is Form.LIST:
        n = len(X.lengths)
    elif type(X) is list and X and not _is_list_of_objects(X):
        n = len(X)
    else:
        return Y, backprop

    def adding_backprop(dY: Value) -> Value:
        joined = backprop(dY)
        if not isinstance(joined, list) or not joined or len(joined) % n:
            return joined
        return [sum(joined[i + n :: n], joined[i]) for i in range(n)]

    return Y, adding_backprop
