"""`with_padded`. LSTMs need no padding and get none, and other layers get it in one launch."""

import math
from collections.abc import Sequence

import numpy
from thinc.model import Model
from thinc.types import Padded, Ragged

from ...device.array_types import Array
from ...device.base import Device
from ...ops.fused.padding import pad_rows, unpad_rows
from ...ops.support.checks import I32
from ...ops.support.schedule import longest_first, schedule_end_to_end
from ...upstream.thinc_internals import thinc_forward
from ..batch import Batch, Form, Layout
from ..exchange import Value, adopt, export, gradient_rows, is_batch
from ..planner import plan_for
from ..record import kind_of
from ..step import Plan, Result, Step
from .lstm import Lstm, RowsResult, is_float_padded

_DROPOUT = thinc_forward("dropout")


class WithPadded(Step):
    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        self._inner = plan_for(self.node.layers[0])
        self.parts = [self._inner]
        steps = self._inner.steps
        self._lstms = [step for step in steps if isinstance(step, Lstm)]
        others = [node for step in steps if not isinstance(step, Lstm) for node in step.nodes]
        self._is_only_lstms = bool(self._lstms) and all(kind_of(node) is _DROPOUT for node in others)

    def takes(self, X: Value, is_train: bool) -> bool:
        if type(X) is not Batch or X.form is Form.MATRIX:
            return type(X) is Padded
        if X.form is Form.RAGGED and not X.layout.lengths.cover(X.n_rows):
            return False
        # thinc only reshapes a lone sequence, so a layer that works in place writes to the caller's array.
        return len(X.lengths) > 1 or self._needs_no_padding(X)

    def reach(self, form: Form | None) -> float:
        # Neighbouring rows of a `Padded` belong to different docs, however long those are.
        return math.inf if self._inner.reach(None) else 0

    def run(self, X: Value, is_train: bool) -> Result:
        if type(X) is not Batch:
            return self._inner.run(X, is_train)
        if self._needs_no_padding(X):
            return self._run_without_padding(X, is_train)
        padding = _Padding(self.device, self.node, X.layout)
        Y, backprop = self._inner.run(padding.add(X), is_train)
        return padding.remove(Y), lambda dY: padding.remove(backprop(padding.add(dY)))

    def _needs_no_padding(self, X: Batch) -> bool:
        if not self._is_only_lstms:
            return False
        width: int | None = X.width
        for lstm in self._lstms:
            width = width and lstm.output_width(width)
        return width is not None

    def _run_without_padding(self, X: Batch, is_train: bool) -> Result:
        device, layout = self.device, X.layout
        schedule = schedule_end_to_end(device, X.lengths)
        rows, backprops = X.copied(None, is_train).rows, []
        for step in self._inner.steps:
            if isinstance(step, Lstm):
                rows, backprop_step = step.run_on_rows(rows, schedule, is_train)
            else:
                rows, backprop_step = self._run_dropout(step, rows, is_train)
            backprops.append(backprop_step)
        shape = rows.shape

        def backprop(dY: Value) -> Value:
            d_rows = gradient_rows(device, dY, shape)
            for backprop_step in reversed(backprops):
                d_rows = backprop_step(d_rows)
            return Batch.of(device, d_rows, layout)

        return Batch.of(device, rows, layout), backprop

    def _run_dropout(self, step: Step, rows: Array, is_train: bool) -> RowsResult:
        """Dropout treats each value alone, so a matrix does as well for it as a `Padded`."""
        device = self.device
        Y, backprop = Plan([step]).run(Batch.of(device, rows), is_train)
        return adopt(device, Y).rows, lambda dY: adopt(device, backprop(Batch.of(device, dY))).rows


class _Padding:
    """Converts one batch's sequences, and their gradients. What has other lengths goes thinc's way."""

    def __init__(self, device: Device, node: Model, layout: Layout) -> None:
        self._device, self._ops, self._layout = device, node.layers[0].ops, layout
        lengths = layout.lengths.on_host
        schedule = self._schedule = schedule_end_to_end(device, lengths)
        self._shape = times, columns = schedule.n_steps, schedule.n_sequences
        parts = schedule.size_at_t, schedule.lengths, longest_first(lengths)
        joined = device.upload(numpy.concatenate(parts, dtype=I32))
        self._size_at_t, self._lengths, self._indices = device.split(
            joined, [times, times + columns, len(joined)]
        )

    def add(self, sequences: Value) -> Padded:
        batch, ops = adopt(self._device, sequences), self._ops
        if is_batch(batch, self._layout.form) and self._has_these_lengths(batch):
            data = pad_rows(self._device, batch.rows, self._schedule, *self._shape)
            fields: tuple[Value, ...] = data, self._size_at_t, self._lengths, self._indices
            return Padded(*fields)
        sequences = export(sequences)
        if self._layout.form is Form.RAGGED:
            sequences = ops.unflatten(sequences.data, sequences.lengths)
        return ops.list2padded(sequences)

    def _has_these_lengths(self, batch: Batch) -> bool:
        given, own = batch.layout.lengths, self._layout.lengths
        return batch.n_rows == self._schedule.n_rows and (
            given is own or numpy.array_equal(given.on_host, own.on_host)
        )

    def remove(self, padded: Value) -> Value:
        device, layout, padded = self._device, self._layout, export(padded)
        if self._has_these_sequences(padded):
            return Batch.of(device, unpad_rows(device, device.dense(padded.data), self._schedule), layout)
        arrays = self._ops.padded2list(padded)
        if layout.form is Form.LIST:
            return arrays
        lengths: Value = layout.lengths.for_thinc
        return Ragged(self._ops.flatten(arrays), lengths)

    def _has_these_sequences(self, padded: Value) -> bool:
        """Layers pass on the very arrays that they were given, which spares us a wait to compare them."""
        return (
            is_float_padded(self._device, padded)
            and padded.data.shape[:2] == self._shape
            and padded.lengths is self._lengths
            and padded.indices is self._indices
        )
