"""Group norm, and layer norm as its case of one group."""

import math
from typing import NamedTuple

import numpy

from ..device.array_types import Array, Integers
from ..device.base import Device
from .reduce import column_sums
from .support.checks import floats, matching_floats, non_negative, require_shape, whole_number, wide
from .support.mixin import KernelMethods
from .support.sequences import Sequences, check_lengths, find_owners
from .support.slices import Slicing, Teamwork, launch_slices, resident_teams, stream_slices, teamwork_for

LAYER_NORM_EPS = 1e-8
# A sample's sums for each channel are worth keeping if they stand for this many values each...
_MIN_VALUES_PER_CHANNEL = 16
# ...and if a group has few enough of them that every team that shares the group can add them up.
_MAX_CHANNELS_PER_GROUP = 4096


def check_groups(shape: tuple[int, ...], n_groups: int) -> int:
    n_groups = whole_number("n_groups", n_groups, 1)
    if len(shape) < 2:
        raise ValueError(f"X must be (rows, channels) or (batch, channels, ...), got shape {shape}")
    if shape[1] % n_groups:
        raise ValueError(f"the {shape[1]} channels of X are no multiple of n_groups, {n_groups}")
    return n_groups


def _slicing(device: Device, X: Array, n_groups: int, lengths: Integers | None) -> Slicing:
    n_groups = check_groups(X.shape, n_groups)
    run = math.prod(X.shape[1:]) // n_groups
    if lengths is None:
        return Slicing(len(X), 1, n_groups, run)
    return Slicing.ragged(check_lengths(device, lengths, len(X)), n_groups, run)


def _wide_floats(
    device: Device, name: str, values: Array, shape: tuple[int, ...], dtype: numpy.dtype
) -> Array:
    values = floats(device, name, values)
    require_shape(name, values, "what X needs", shape)
    return device.cast(values, wide(dtype))


def _per_channel(device: Device, name: str, values: Array | None, X: Array) -> Array | None:
    return None if values is None else _wide_floats(device, name, values, X.shape[1:2], X.dtype)


class _Backward(NamedTuple):
    """What the backward kernels read, in their order."""

    dY: Array
    X: Array
    G: Array | None
    mean: Array
    rstd: Array


def _backprop_held(
    device: Device, inputs: _Backward, groups: Slicing, teamwork: Teamwork
) -> tuple[Array, Array]:
    """Returns dX, and dG and db end to end."""
    X, n_teams = inputs.X, resident_teams(device, groups, teamwork)
    dX = device.empty(X.shape, X.dtype)
    partials = device.empty((n_teams // groups.per_row, 2 * X.shape[1]), inputs.mean.dtype)
    kernel = ("norms", "backprop_group_norm", X.dtype)
    launch_slices(device, kernel, groups, teamwork, dX, partials, *inputs, 1, n_teams=n_teams)
    return dX, column_sums(device, partials)


def _sum_channels(device: Device, inputs: _Backward, groups: Slicing, spatial: int, is_pooled: bool) -> Array:
    """dG and db end to end, in a row for each sequence, or in one for all if `is_pooled`."""
    dY, X, _, mean, rstd = inputs
    n_sequences, length, n_groups, _, offsets, ragged_rows = groups
    n_channels, owners = X.shape[1], None
    if is_pooled:
        channels = Slicing(1, len(X), n_channels, spatial)
        if offsets is not None:
            owners = find_owners(device, Sequences(offsets, n_sequences, ragged_rows, length))
    else:
        channels = Slicing(n_sequences, length, n_channels, spatial, offsets, ragged_rows)
    sums = device.empty((channels.n_sequences, 2 * n_channels), mean.dtype)
    kernel = ("norms", "sum_channels", X.dtype, is_pooled)
    stream_slices(device, kernel, channels, X, 1, sums, dY, X, mean, rstd, owners, n_groups)
    return sums


def _backprop_streamed(
    device: Device, inputs: _Backward, groups: Slicing, spatial: int
) -> tuple[Array, Array]:
    """Returns dX, and dG and db end to end."""
    X = inputs.X
    is_pooled = (
        len(X) * spatial < groups.n_sequences * _MIN_VALUES_PER_CHANNEL
        or groups.run > spatial * _MAX_CHANNELS_PER_GROUP
    )
    sums = _sum_channels(device, inputs, groups, spatial, is_pooled)
    dX, kernel = device.empty(X.shape, X.dtype), ("norms", "backprop_groups", X.dtype)
    if is_pooled:
        stream_slices(device, kernel, groups, X, 1, dX, None, *inputs, spatial)
    else:
        stream_slices(device, kernel, groups, X, 0, dX, sums, *inputs, spatial)
    return dX, sums.reshape(-1) if len(sums) == 1 else column_sums(device, sums)


class NormMethods(KernelMethods):
    def group_norm(
        self,
        X: Array,
        G: Array | None,
        b: Array | None,
        n_groups: int,
        *,
        eps: float = 1e-5,
        lengths: Integers | None = None,
    ) -> tuple[Array, Array, Array]:
        """Returns (Y, mean, rstd). The statistics are (samples or sequences, groups)."""
        device = self._device
        X, eps = floats(device, "X", X), non_negative("eps", eps)
        slicing = _slicing(device, X, n_groups, lengths)
        G, b = _per_channel(device, "G", G, X), _per_channel(device, "b", b, X)
        Y, shape = device.empty(X.shape, X.dtype), (slicing.n_sequences, slicing.per_row)
        mean, rstd = device.empty(shape, wide(X.dtype)), device.empty(shape, wide(X.dtype))
        if X.size == 0:
            slicing = Slicing(slicing.n_sequences, 0, slicing.per_row, 1)
        kernel, spatial = ("norms", "group_norm", X.dtype), math.prod(X.shape[2:]) or 1
        if spatial == 1 and (teamwork := teamwork_for(slicing, X)):
            launch_slices(device, kernel, slicing, teamwork, Y, mean, rstd, X, G, b, eps, spatial)
        else:
            stream_slices(device, kernel, slicing, X, 1, Y, mean, rstd, X, G, b, eps, spatial)
        return Y, mean, rstd

    def backprop_group_norm(
        self,
        dY: Array,
        X: Array,
        G: Array | None,
        mean: Array,
        rstd: Array,
        n_groups: int,
        *,
        lengths: Integers | None = None,
    ) -> tuple[Array, Array | None, Array]:
        """Returns (dX, dG, db). dG and db have G's dtype. Without G, dG is None and db has dX's dtype."""
        device = self._device
        X, dY = matching_floats(device, X=X, dY=dY)
        slicing = _slicing(device, X, n_groups, lengths)
        gain, shape = _per_channel(device, "G", G, X), (slicing.n_sequences, slicing.per_row)
        mean = _wide_floats(device, "mean", mean, shape, X.dtype)
        rstd = _wide_floats(device, "rstd", rstd, shape, X.dtype)
        inputs, channels, spatial = _Backward(dY, X, gain, mean, rstd), X.shape[1], math.prod(X.shape[2:])
        if X.size == 0:
            dX, sums = device.empty(X.shape, X.dtype), device.zeros(2 * channels, mean.dtype)
        elif spatial == 1 and (teamwork := teamwork_for(slicing, X)):
            dX, sums = _backprop_held(device, inputs, slicing, teamwork)
        else:
            dX, sums = _backprop_streamed(device, inputs, slicing, spatial)
        sums = device.cast(sums, X.dtype if G is None else G.dtype)
        return dX, None if G is None else sums[:channels], sums[channels:]

    def layer_norm(
        self,
        X: Array,
        G: Array | None,
        b: Array | None,
        *,
        eps: float = LAYER_NORM_EPS,
        lengths: Integers | None = None,
    ) -> tuple[Array, Array, Array]:
        return self.group_norm(X, G, b, 1, eps=eps, lengths=lengths)

    def backprop_layer_norm(
        self,
        dY: Array,
        X: Array,
        G: Array | None,
        mean: Array,
        rstd: Array,
        *,
        lengths: Integers | None = None,
    ) -> tuple[Array, Array | None, Array]:
        return self.backprop_group_norm(dY, X, G, mean, rstd, 1, lengths=lengths)
