"""One row for each sequence. The host knows the lengths, so nothing waits for the device."""

from abc import abstractmethod
from typing import ClassVar

from ...device.array_types import Array
from ...ops.ends import put_rows, take_rows
from ...ops.reduce import reduce_rows, spread_rows
from ..batch import Batch, Form, Lengths
from ..exchange import Value, gradient_rows, input_gradient, is_batch
from ..step import Result, Step


class _Reduction(Step):
    gives = Form.MATRIX
    takes_empty_sequences: ClassVar[bool] = False

    def takes(self, X: Value, is_train: bool) -> bool:
        if not is_batch(X, Form.RAGGED) or X.layout.lengths.are_slow_to_fetch:
            return False
        return X.layout.lengths.cover(X.n_rows) and (self.takes_empty_sequences or bool(X.lengths.all()))


class _OfAllRows(_Reduction):
    """`kernel_name` is the reduction's name in kernels/reduce.cu."""

    kernel_name: ClassVar[str]

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout, sequences = self.device, X.layout, X.layout.lengths.for_kernels
        Y, which = reduce_rows(device, self.kernel_name, X.rows, sequences)
        shape = Y.shape

        def backprop(dY: Value) -> Value:
            dX = spread_rows(device, self.kernel_name, gradient_rows(device, dY, shape), sequences, which)
            return input_gradient(device, dX, layout, dY)

        return Batch.of(device, Y), backprop


class Sum(_OfAllRows):
    kernel_name, takes_empty_sequences = "Sum", True
    records = True


class Mean(_OfAllRows):
    kernel_name, takes_empty_sequences = "Mean", True
    records = True


class Max(_OfAllRows):
    kernel_name = "Max"


class _OfOneRow(_Reduction):
    @abstractmethod
    def _chosen_rows(self, lengths: Lengths) -> Array: ...

    def run(self, X: Batch, is_train: bool) -> Result:
        device, layout, n_rows = self.device, X.layout, X.n_rows
        chosen = self._chosen_rows(layout.lengths)
        Y = take_rows(device, X.rows, chosen)
        shape = Y.shape

        def backprop(dY: Value) -> Value:
            dX = put_rows(device, gradient_rows(device, dY, shape), chosen, n_rows)
            return input_gradient(device, dX, layout, dY)

        return Batch.of(device, Y), backprop


class First(_OfOneRow):
    def _chosen_rows(self, lengths: Lengths) -> Array:
        offsets = lengths.for_kernels.offsets
        assert offsets is not None
        return offsets[:-1]


class Last(_OfOneRow):
    def _chosen_rows(self, lengths: Lengths) -> Array:
        return self.device.upload(lengths.on_host.cumsum() - 1)
