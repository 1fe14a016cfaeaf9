"""thinc's LSTM layer, whose own function packs and unpacks its input one time step at a time."""

from collections.abc import Callable
from dataclasses import replace

from thinc.types import Padded

from ...device.array_types import Array
from ...device.base import Device
from ...ops.fused.padding import pad_rows, unpad_rows
from ...ops.lstm import Recorded, backprop_layers, count_params, layers_of, run_lstm
from ...ops.support.checks import F32, host_array
from ...ops.support.schedule import Schedule, schedule_packed
from ..exchange import Value, export, gradient_rows
from ..parameters import gradient, is_usable, parameter, parameter_shape
from ..step import Result, Step, no_backprop

# Output rows, and what turns their gradient into that of the input rows. All of them are dense.
RowsResult = tuple[Array, Callable[[Array], Array]]


def is_float_padded(device: Device, value: Value) -> bool:
    """Whether it is a `Padded` with float32 rows on the device. It may have none."""
    return type(value) is Padded and is_usable(device, value.data) and value.data.ndim == 3


class Lstm(Step):
    """As in thinc, the first states get no gradient, and dropout falls on the weights."""

    def output_width(self, n_inputs: int) -> int | None:
        """None if the weights do not suit the kernels, or rows of this width."""
        states = parameter_shape(self.device, self.node, "HC0")
        if len(states) != 4 or states[0] != 2 or states[2] > 2:
            return None
        n_params = count_params(layers_of(F32, states[1:], n_inputs))
        return (
            states[2] * states[3] if parameter_shape(self.device, self.node, "LSTM") == (n_params,) else None
        )

    def takes(self, X: Value, is_train: bool) -> bool:
        return is_float_padded(self.device, X) and self.output_width(X.data.shape[2]) is not None

    def run(self, X: Value, is_train: bool) -> Result:
        device, (times, columns, _) = self.device, X.data.shape
        sizes = host_array(device, X.size_at_t)
        if sizes[times:].any() or (sizes > columns).any():
            raise IndexError(f"size_at_t, {sizes}, does not fit data of shape {X.data.shape}")
        schedule = schedule_packed(device, "size_at_t", sizes)
        rows = unpad_rows(device, device.dense(X.data), schedule)
        rows, backprop_rows = self.run_on_rows(rows, schedule, is_train)
        shape = times, columns, rows.shape[1]

        def backprop(dY: Value) -> Value:
            dY = export(dY)
            d_rows = backprop_rows(unpad_rows(device, gradient_rows(device, dY.data, shape), schedule))
            return replace(dY, data=pad_rows(device, d_rows, schedule, times, columns))

        return replace(X, data=pad_rows(device, rows, schedule, times, columns)), backprop

    def run_on_rows(self, X: Array, schedule: Schedule, is_train: bool) -> RowsResult:
        """The backward pass reads `X`, so nobody may write to it until then."""
        device, node, tf32 = self.device, self.node, self.tf32
        params, states = parameter(device, node, "LSTM"), parameter(device, node, "HC0")
        layers, H0, C0 = layers_of(F32, states.shape[1:], X.shape[1]), states[0], states[1]
        if not is_train:
            return run_lstm(device, layers, params, H0, C0, X, schedule, None, tf32), no_backprop
        rate, mask = node.attrs["dropout_rate"], None
        if rate:
            mask = node.ops.get_dropout_mask(params.shape, rate)
            params = device.compute("multiply", params, mask)
        tape: list[Recorded] = []

        def backprop(dY: Array) -> Array:
            total = gradient(device, node, "LSTM")
            d_params = total if mask is None else device.zeros(total.shape, F32)
            dX = backprop_layers(device, tape, params, d_params, dY, schedule, tf32)
            if mask is not None:
                device.compute("add", total, device.compute("multiply", d_params, mask), out=total)
            return dX

        return run_lstm(device, layers, params, H0, C0, X, schedule, tape, tf32), backprop
