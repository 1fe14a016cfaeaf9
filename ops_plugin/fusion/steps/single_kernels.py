"""Layers that are one kernel each way. As steps they keep a batch's rows together, and wait for nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from thinc.model import Model
from thinc.types import Ragged

from ...device.array_types import Array
from ...device.recorder import refuse_to_record
from ...ops.dropout import draw
from ...ops.fused.dense import Activation, apply_activation, drop_out
from ...ops.softmax import launch_softmax
from ...ops.support.checks import F32
from ...ops.support.slices import ALWAYS_HELD, Slicing
from ..batch import Batch, Form, Ownership
from ..exchange import Value, gradient_rows, input_gradient, is_batch
from ..record import own_forward
from ..step import Result, Step
from . import blocks


class OwnKernel(Step):
    """The layer's own function calls our op, so it only needs the rows, and lengths that are on the host."""

    takes_ragged: ClassVar[bool] = False
    # Whether the backward pass reads the output. A copy that thinc would make of that must not be skipped.
    reads_its_output: ClassVar[bool] = False

    def takes(self, X: Value, is_train: bool) -> bool:
        if is_batch(X, Form.RAGGED):
            return self.takes_ragged and X.layout.lengths.cover(X.n_rows)
        return is_batch(X, Form.MATRIX)

    def _apply(self, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
        return own_forward(self.node)(self.node, X, is_train=is_train)

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout = self.device, X.layout_if_any

        def wrap(rows: Any) -> Any:
            return Ragged(rows, layout.lengths.on_host) if layout else rows  # type: ignore[arg-type]

        def unwrap(value: Any) -> Array:
            return value.data if layout else value

        Y, backprop_rows = self._apply(wrap(X.matrix), is_train)
        shape = unwrap(Y).shape

        def backprop(dY: Value) -> Value:
            dX = backprop_rows(wrap(gradient_rows(device, dY, shape)))
            return input_gradient(device, unwrap(dX), layout, dY)

        ownership = Ownership.STABLE if is_train and self.reads_its_output else Ownership.OURS
        return Batch(device, unwrap(Y), shape, layout, ownership), backprop


class Stateless(OwnKernel):
    """Our activations, and `Renorm`, whose norm may be taken down the rows."""

    def reach(self, form: Form | None) -> float:
        return 0 if self.node.attrs["options"].get("axis", 0) in (0, -2) else math.inf


class PReLU(OwnKernel):
    def takes(self, X: Value, is_train: bool) -> bool:
        # Wider slopes would widen the output.
        return super().takes(X, is_train) and self.node.get_param("W").dtype == X.matrix.dtype

    def reach(self, form: Form | None) -> float:
        return 0 if self.node.attrs.get("axis", -1) in (1, -1) else math.inf


class GroupNorm(OwnKernel):
    takes_ragged = True


class Softmax(OwnKernel):
    reads_its_output = records = True

    def _apply(self, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
        device, (n_rows, width) = self.device, X.shape
        if width > ALWAYS_HELD:
            # The order in which a longer row is summed depends on the number of rows, padding included.
            refuse_to_record()
        Y: Any = device.empty(X.shape, F32)
        launch_softmax(device, "softmax", Slicing(n_rows, 1, 1, width), Y, device.dense(X), 1.0, math.inf)
        return Y, lambda dY: self.node.ops.backprop_softmax(Y, dY)


class Sigmoid(OwnKernel):
    """thinc's own backward pass takes two kernels."""

    reads_its_output = records = True

    def _apply(self, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
        Y: Any = apply_activation(self.device, Activation("Sigmoid"), self.device.dense(X))
        return Y, lambda dY: self.node.ops.backprop_sigmoid(dY, Y)


class Window(OwnKernel):
    takes_ragged = True

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        return blocks.starting_at(nodes) or cls(nodes[:1])

    def reach(self, form: Form | None) -> float:
        return 0 if form is Form.RAGGED else self.node.attrs["window_size"]


class Dropout(Step):
    """The backward pass draws the mask again, so none is kept."""

    is_idle_in_prediction = records = True

    @property
    def makes_new_rows(self) -> bool:
        return False

    def _drops(self, is_train: bool) -> bool:
        attrs = self.node.attrs
        return is_train and attrs["is_enabled"] and attrs["dropout_rate"] != 0

    def takes(self, X: Value, is_train: bool) -> bool:
        return type(X) is Batch or not self._drops(is_train)

    def run(self, X: Value, is_train: bool) -> Result:
        if not self._drops(is_train):
            return X, lambda dY: dY
        device, layout, shape = self.device, X.layout_if_any, X.shape
        dropout = draw(self.node.attrs["dropout_rate"])

        def backprop(dY: Value) -> Value:
            return input_gradient(
                device, drop_out(device, gradient_rows(device, dY, shape), dropout), layout, dY
            )

        return Batch.of(device, drop_out(device, X.rows, dropout), layout), backprop
