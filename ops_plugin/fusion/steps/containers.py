"""Layers that give their sublayer the sequences in another container, and convert its output back."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, ClassVar

from thinc.model import Model

from ..batch import Batch, Form, Layout
from ..exchange import Value, adopt, export, is_batch
from ..planner import plan_for
from ..step import Result, Step, finish_in_own_forward
from .routing import Routing


class _WithContainer(Routing):
    inner_form: ClassVar[Form]

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._inner = plan_for(self.node.layers[0])
        self.parts = [self._inner]

    def reach(self, form: Form | None) -> float:
        return self._inner.reach(self.inner_form)

    def takes(self, X: Value, is_train: bool) -> bool:
        if is_batch(X, self.inner_form):
            return True
        is_sound = is_batch(X, Form.LIST) or (is_batch(X, Form.RAGGED) and X.layout.lengths.cover(X.n_rows))
        return is_sound and self._inner.is_fused

    def run(self, X: Batch, is_train: bool) -> Result:
        if X.form is self.inner_form:
            return self._inner.run(X, is_train)
        outer = X.layout
        inner = Layout(self.inner_form, outer.lengths)
        Y, backprop = self._inner.run(self._converted(X, inner, is_train), is_train)
        Y = adopt(self.device, Y)
        if not is_batch(Y, self.inner_form) or Y.layout.lengths is not outer.lengths:
            return finish_in_own_forward(self.node, X, [(Y, backprop)], is_train)
        return self._converted(Y, outer, is_train), lambda dY: self._converted(
            backprop(self._converted(dY, inner)), outer
        )

    def _converted(self, sequences: Value, layout: Layout, is_kept: bool = False) -> Value:
        return self._to_sequences(self._to_matrix(sequences, is_kept), layout)


class WithList(_WithContainer):
    inner_form = Form.LIST


class WithRagged(_WithContainer):
    inner_form = Form.RAGGED


class _WithFlatten(Step):
    """The sublayer gets the items of all the inner lists as one list."""

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._inner = plan_for(self.node.layers[0])
        self.parts = [self._inner]

    def reach(self, form: Form | None) -> float:
        return self._inner.reach(Form.LIST)

    def takes(self, X: Value, is_train: bool) -> bool:
        return type(X) is list and set(map(type, X)) == {list}


class WithFlattenToMatrix(_WithFlatten):
    """The first version, whose sublayer gives a row for each item."""

    gives = Form.LIST

    def run(self, X: list[list[Any]], is_train: bool) -> Result:
        device, ends = self.device, list(accumulate(map(len, X)))
        Y, backprop_inner = self._inner.run(_flat(X), is_train)
        rows = adopt(device, export(Y))
        if not is_batch(rows, Form.MATRIX) or rows.n_rows != ends[-1]:
            return finish_in_own_forward(self.node, X, [(Y, backprop_inner)], is_train)

        def backprop(dY: Value) -> Value:
            # thinc takes the gradient for an array, and splits it along the wrong axis.
            return _nested(export(backprop_inner(self.node.ops.flatten(export(dY)))), ends)

        return device.split(rows.matrix, ends), backprop


class WithFlatten(_WithFlatten):
    def run(self, X: list[list[Any]], is_train: bool) -> Result:
        ends = list(accumulate(map(len, X)))
        Y, backprop = self._inner.run(_flat(X), is_train)
        return _nested(export(Y), ends), lambda dY: _nested(export(backprop(_flat(export(dY)))), ends)


def _flat(nested: Sequence[Sequence[Any]]) -> list[Any]:
    return list(chain.from_iterable(nested))


def _nested(flat: Sequence[Any], ends: list[int]) -> list[Sequence[Any]]:
    return [flat[start:end] for start, end in pairwise([0, *ends])]
