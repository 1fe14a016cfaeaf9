"""Layers that start with a matrix product and are no part of a block."""

import math
from collections.abc import Sequence

from thinc.model import Model

from ...device.array_types import Array
from ...ops.fused.dense import apply_activation, backprop_activation, bias_sums
from ...ops.fused.product import Product
from ...ops.softmax import launch_softmax
from ...ops.support.slices import ALWAYS_HELD, Slicing
from ..batch import Batch, Form
from ..exchange import Value, gradient_rows, input_gradient, is_batch
from ..parameters import gradient, parameter, parameter_shape
from ..step import Result, Step, no_backprop
from . import blocks
from .activations import activation_reader
from .blocks import slab_rows


class Affine(Step):
    records = True

    def takes(self, X: Value, is_train: bool) -> bool:
        if not is_batch(X, Form.MATRIX):
            return False
        outputs = parameter_shape(self.device, self.node, "b")
        return len(outputs) == 1 and parameter_shape(self.device, self.node, "W") == (*outputs, X.width)

    def _product(self, W: Array) -> Product:
        n_outputs, n_inputs = W.shape
        return Product(self.device.address(W), n_outputs, n_inputs, self.tf32)

    def _multiply(self, batch: Batch, temperature: float) -> Result:
        device, node = self.device, self.node
        # As in thinc, the backward pass reads the input where it lies, and not a copy.
        X, W = batch.matrix, parameter(device, node, "W")
        Y = self._product(W).forward(device, X, parameter(device, node, "b"))
        shape = Y.shape

        def backprop(d_output: Value) -> Value:
            dY = gradient_rows(device, d_output, shape)
            if temperature != 1:
                dY = device.compute("divide", dY, temperature)
            dW, sums = gradient(device, node, "W"), bias_sums(device, gradient(device, node, "b"), dY)
            dX = self._product(W).backprop(device, dW, dY, device.dense(X), sums)
            return input_gradient(device, dX, None, d_output)

        return Batch.of(device, Y), backprop

    def run(self, X: Batch, is_train: bool) -> Result:
        return self._multiply(X, 1.0)


class Linear(Affine):
    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        """With an activation or a norm behind it, the layer starts a block."""
        return blocks.starting_at(nodes) or cls(nodes[:1])


class Dense(Linear):
    """A product and an activation. That is a block, unless it is too wide for one."""

    def run(self, X: Batch, is_train: bool) -> Result:
        device, activation = self.device, activation_reader(self.node)()
        product, backprop_product = self._multiply(X, 1.0)
        Z, x_shape = product.matrix, X.shape

        def backprop(dY: Value) -> Value:
            dZ = backprop_activation(device, activation, gradient_rows(device, dY, Z.shape), Z)
            dX = gradient_rows(device, backprop_product(Batch.of(device, dZ)), x_shape)
            return input_gradient(device, dX, None, dY)

        return Batch.of(device, apply_activation(device, activation, Z)), backprop


class Softmax(Affine):
    """As in thinc, the gradient that comes back is already that of the logits."""

    @property
    def is_recordable(self) -> bool:
        # The order in which a longer row is summed depends on the number of rows, padding included.
        return not self.node.attrs["softmax_normalize"] or (self.node.maybe_get_dim("nO") or 0) <= ALWAYS_HELD

    def takes(self, X: Value, is_train: bool) -> bool:
        return self.node.attrs["softmax_temperature"] > 0 and super().takes(X, is_train)

    def run(self, X: Batch, is_train: bool) -> Result:
        device, shape = self.device, (X.n_rows, *parameter_shape(self.device, self.node, "b"))
        if is_train or X.n_rows <= slab_rows(shape[1]):
            return self._score(X, is_train)

        def read(start: int, stop: int) -> Array:
            return self._score(Batch.of(device, X.read(start, stop)), False)[0].matrix

        # A classifier wants only the best of perhaps thousands of classes, so it reads a slab at a time.
        return Batch(device, read, shape), no_backprop

    def _score(self, X: Batch, is_train: bool) -> Result:
        temperature = float(self.node.attrs["softmax_temperature"])
        Y, backprop = self._multiply(X, temperature)
        if is_train or self.node.attrs["softmax_normalize"]:
            scores, each_row = Y.matrix, Slicing(Y.n_rows, 1, 1, Y.width)
            launch_softmax(self.device, "softmax", each_row, scores, scores, 1 / temperature, math.inf)
        return Y, backprop
