"""Layers that only route data. Here they pass a `Batch` along, where thinc would split and join lists."""

from collections.abc import Sequence
from typing import Any, cast

from thinc.model import Model
from thinc.types import Ints1d, Ragged

from ...arrays import lengths_of
from ...device.array_types import Array
from ...ops.fused.spacing import Spacing, close_up, space_out
from ...ops.support.checks import F32
from ..batch import Batch, Form, Layout, Lengths, RaggedIds
from ..exchange import Value, adopt, are_ids, export, is_batch, is_ids_input, is_list_of_ids
from ..planner import plan_for
from ..step import Result, Step
from .blocks import Blocks


class Routing(Step):
    """Gradients and the outputs of other layers may be anything. What is no `Batch` goes thinc's way."""

    @property
    def makes_new_rows(self) -> bool:
        return any(part.makes_new_rows for part in self.parts)

    def _to_matrix(self, sequences: Value, is_kept: bool = False) -> Value:
        """As in thinc, the rows of a list are copied, and those of a `Ragged` are not."""
        if type(sequences) is RaggedIds:
            return sequences.ids
        sequences = adopt(self.device, sequences)
        if is_batch(sequences, Form.LIST):
            return sequences.copied(None, is_kept)
        if is_batch(sequences, Form.RAGGED):
            return sequences.viewed(None)
        sequences = export(sequences)
        return sequences.dataXd if isinstance(sequences, Ragged) else self.node.ops.flatten(sequences)

    def _to_sequences(self, matrix: Value, layout: Layout) -> Value:
        matrix = adopt(self.device, matrix)
        is_list = layout.form is Form.LIST
        if is_batch(matrix, Form.MATRIX) and (not is_list or layout.lengths.cover(matrix.n_rows)):
            return matrix.viewed(layout)
        if not is_list and are_ids(self.device, matrix):
            return RaggedIds(matrix, layout)
        lengths: Any = layout.lengths.on_host if is_list else layout.lengths.for_thinc
        return (
            self.node.ops.unflatten(export(matrix), lengths) if is_list else Ragged(export(matrix), lengths)
        )

    def _layout_of(self, X: Value) -> Layout:
        """For a batch, or for ids in a list or a `Ragged`."""
        if type(X) is list:
            return Layout(Form.LIST, Lengths(self.device, lengths_of(X)))
        if type(X) is Ragged:
            return Layout(Form.RAGGED, Lengths(self.device, None, cast(Array, X.lengths)))
        return X.layout


class Noop(Routing):
    gains_alone, records = False, True

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    def run(self, X: Value, is_train: bool) -> Result:
        return X, lambda dY: dY


class ListToArray(Routing):
    gives, gains_alone, records = Form.MATRIX, False, True

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_batch(X, Form.LIST)

    def run(self, X: Batch, is_train: bool) -> Result:
        layout = X.layout
        return X.copied(None, is_train), lambda dY: self._to_sequences(dY, layout)


class ListToRagged(Routing):
    gives, gains_alone, records = Form.RAGGED, False, True

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_batch(X, Form.LIST) or is_list_of_ids(self.device, X)

    def run(self, X: Value, is_train: bool) -> Result:
        layout = self._layout_of(X)
        ragged = Layout(Form.RAGGED, layout.lengths)
        Y = X.copied(ragged, is_train) if type(X) is Batch else self._to_sequences(self._to_matrix(X), ragged)

        def backprop(dY: Value) -> Value:
            rows = self._to_matrix(dY)
            # thinc splits the `Ragged`'s data, which always has two dimensions.
            return self._to_sequences(rows if type(rows) is Batch else rows.reshape(len(rows), -1), layout)

        return Y, backprop


class RaggedToList(Routing):
    gives, gains_alone, records = Form.LIST, False, True

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_batch(X, Form.RAGGED) and X.layout.lengths.cover(X.n_rows)

    def run(self, X: Batch, is_train: bool) -> Result:
        layout = X.layout
        Y = X.viewed(Layout(Form.LIST, layout.lengths))
        return Y, lambda dY: self._to_sequences(self._to_matrix(dY), layout)


class WithArray(Routing):
    records = True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._inner, self._pad = plan_for(self.node.layers[0]), int(self.node.attrs["pad"])
        self.parts = [self._inner]

    def takes(self, X: Value, is_train: bool) -> bool:
        return (type(X) is Batch or is_ids_input(self.device, X)) and self._pad >= 0

    def reach(self, form: Form | None) -> float:
        # thinc puts zeros between the arrays of a list, but not between the sequences of a Ragged.
        return max(self._inner.reach(Form.MATRIX) - (self._pad if form is Form.LIST else 0), 0)

    def run(self, X: Value, is_train: bool) -> Result:
        if X.form is Form.MATRIX if type(X) is Batch else are_ids(self.device, X):
            return self._inner.run(X, is_train)
        layout = self._layout_of(X)
        if layout.form is Form.LIST and self._pad:
            return self._run_spaced(X, layout, is_train)
        Y, backprop = self._inner.run(self._to_matrix(X, is_train), is_train)
        return self._to_sequences(Y, layout), lambda dY: self._to_sequences(
            backprop(self._to_matrix(dY)), layout
        )

    def _run_spaced(self, X: Value, layout: Layout, is_train: bool) -> Result:
        rows, spacing = X.viewed(None) if type(X) is Batch else X, layout.lengths.spacing(self._pad)
        blocks = self._inner.steps[0] if len(self._inner.steps) == 1 else None
        if isinstance(blocks, Blocks) and blocks.takes(rows, is_train):
            # Blocks put in the zeros and take them out as they go, which saves two passes over the rows.
            Y, backprop_blocks = blocks.run_spaced(rows, spacing, is_train)
            return Y.viewed(layout), lambda dY: self._to_sequences(backprop_blocks(dY), layout)
        Y, backprop = self._inner.run(self._space_out(X, layout, spacing), is_train)
        return self._close_up(Y, layout, spacing), lambda dY: self._close_up(
            backprop(self._space_out(dY, layout, spacing)), layout, spacing
        )

    def _space_out(self, arrays: Value, layout: Layout, spacing: Spacing) -> Value:
        batch = adopt(self.device, arrays)
        if is_batch(batch, Form.LIST) and batch.lengths.tolist() == layout.lengths.on_host.tolist():
            return Batch.of(self.device, space_out(self.device, batch.rows, spacing, 0, spacing.rows))
        return self.node.ops.flatten(export(arrays), pad=self._pad)

    def _close_up(self, matrix: Value, layout: Layout, spacing: Spacing) -> Value:
        batch, lengths = adopt(self.device, matrix), layout.lengths.on_host
        # thinc gives views, and an unknown layer may have kept the matrix to see what happens to them.
        if self._inner.is_fused and is_batch(batch, Form.MATRIX) and batch.n_rows == spacing.rows:
            closed = self.device.empty((layout.lengths.total, batch.width), F32)
            return Batch.of(self.device, close_up(self.device, closed, batch.rows, spacing, 0), layout)
        return self.node.ops.unflatten(export(matrix), cast(Ints1d, lengths), pad=self._pad)


class WithGetitem(Step):
    records = True

    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._inner, self._index = plan_for(self.node.layers[0]), self.node.attrs["idx"]
        self.parts = [self._inner]

    def takes(self, X: Value, is_train: bool) -> bool:
        return type(X) is tuple

    def run(self, X: tuple[Value, ...], is_train: bool) -> Result:
        # An unknown layer could overwrite rows that another item has only borrowed.
        items = X if self._inner.is_fused else export(X)
        Y, backprop_item = self._inner.run(items[self._index], is_train)

        def backprop(dY: tuple[Value, ...]) -> Value:
            dY = dY if self._inner.is_fused else export(dY)
            return self._replaced(dY, backprop_item(dY[self._index]))

        return self._replaced(items, Y), backprop

    def _replaced(self, items: tuple[Value, ...], item: Value) -> tuple[Value, ...]:
        return (*items[: self._index], item, *items[self._index + 1 :])
