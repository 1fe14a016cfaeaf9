"""A linear layer over hashed keys, whose input is usually made on the host."""

from typing import Any

import numpy
from thinc.model import Model

from ...device.array_types import Array, EitherArray
from ...device.base import Device
from ...device.recorder import refuse_to_record
from ...ops.fused.dense import backprop_bias
from ...ops.fused.sparse import SparseInput
from ...ops.support.checks import F32, host_array, host_integers
from ...ops.support.mixin import KernelMethods
from ...ops.support.sequences import Sequences, check_host_lengths, check_lengths
from ..batch import Batch
from ..exchange import Value, export, gradient_rows
from ..parameters import gradient, resident
from ..residence import move_with_state
from ..step import Result, Step


class SparseLinear(Step):
    # thinc's own function reads the weights as host memory.
    is_only_way = True

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    def run(self, X: Value, is_train: bool) -> Result:
        Y, backprop_weights = multiply(self.device, self.node, *(self._on_device(*X) or self._on_host(X)))

        def backprop(dY: Value) -> Value:
            # A `with_cpu` that is not fused hands down its gradient on the host.
            backprop_weights(resident(self.device, export(dY)))
            return X

        return Y, backprop

    def _on_device(self, keys: Any, values: Any, lengths: Any) -> tuple[Array, Array, Sequences] | None:
        """Input that is ready for the kernel stays where it is, which takes one wait and not three."""
        device = self.device
        if not type(keys) is type(values) is type(lengths) is device.array_type:
            return None
        if (keys.ndim, values.ndim, keys.dtype, values.dtype) != (1, 1, numpy.uint64, F32) or not keys.size:
            return None
        sequences = check_lengths(device, lengths)
        fits = sequences.rows <= min(len(keys), len(values))
        return (device.dense(keys), device.dense(values), sequences) if fits else None

    def _on_host(self, X: Value) -> tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]:
        keys, values, lengths = (host_array(self.device, array) for array in X)
        n_keys = int(host_integers("lengths", lengths, 1).sum())
        # As in thinc, keys that are left over are ignored.
        keys, values = keys[:n_keys].astype("uint64", copy=False), values[:n_keys].astype(F32, copy=False)
        return keys, values, check_host_lengths(lengths, min(len(keys), len(values)))


def _resident_parameter(device: Device, node: Model, name: str) -> Array:
    """`use_params` may put back weights from before the layer left the host."""
    stored: Any = node.get_param(name)
    usable: Any = resident(device, stored)
    if usable is not stored:
        refuse_to_record()
        node.set_param(name, usable)
    return usable


def weights_of(device: Device, node: Model) -> tuple[Array, Array, tuple[int, int, bool]]:
    """W and b; and the classes, the weights per class, and whether those overlap."""
    n_classes, length = node.get_dim("nO"), node.get_dim("length")
    W, b = (_resident_parameter(device, node, name) for name in "Wb")
    if (W.size, b.size) != (n_classes * length, n_classes):
        raise ValueError(
            f"W has {W.size} values and b {b.size}, but nO is {n_classes} and length is {length}"
        )
    return W, b, (n_classes, length, node.attrs["v1_indexing"])


def multiply(
    device: Device,
    node: Model,
    keys: EitherArray,
    values: EitherArray | None,
    lengths: numpy.ndarray | Sequences,
) -> Result:
    """Without `values`, each key counts once."""
    W, b, shape = weights_of(device, node)
    sparse = SparseInput(device, keys, values, lengths, shape)
    Y = sparse.multiply(W, b)
    y_shape = Y.shape

    def backprop(dY: Value) -> list[object]:
        dY = gradient_rows(device, dY, y_shape)
        sparse.backprop(gradient(device, node, "W"), dY)
        backprop_bias(device, gradient(device, node, "b"), dY)
        # `restore` may have moved the layer to the host since the forward pass.
        if not isinstance(node.ops, KernelMethods):
            move_with_state(node, node.ops)
        return []

    return Batch.of(device, Y) if Y.size else Y, backprop
