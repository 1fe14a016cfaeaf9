"""Group norm, and layer norm as its case of one group."""

import math

import numpy

from ..device.arrays import Array, Integers
from ..device.base import Device
from .reduce import column_sums
from .support.base import KernelMethods
from .support.checks import floats, matching_floats, non_negative, require_shape, whole_number, wide
from .support.sequences import check_lengths
from .support.slices import Slicing, launch_slices, resident_teams, teamwork_for

LAYER_NORM_EPS = 1e-8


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
        spatial = math.prod(X.shape[2:])
        teamwork = teamwork_for(slicing, X, may_hold=spatial == 1)
        launch_slices(
            device, ("norms", "group_norm", X.dtype), slicing, teamwork, Y, mean, rstd, X, G, b, eps, spatial
        )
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
        dX, channels, spatial = device.empty(X.shape, X.dtype), X.shape[1], math.prod(X.shape[2:])
        if X.size == 0:
            sums = device.zeros(2 * channels, mean.dtype)
        else:
            teamwork = teamwork_for(slicing, X, may_hold=spatial == 1)
            n_teams = resident_teams(device, slicing, teamwork) if teamwork.is_held else 0
            partials = device.empty(
                (n_teams // slicing.per_row or len(X), 2 * channels * spatial), mean.dtype
            )
            kernel = ("norms", "backprop_group_norm", X.dtype)
            launch_slices(
                device,
                kernel,
                slicing,
                teamwork,
                dX,
                partials,
                dY,
                X,
                gain,
                mean,
                rstd,
                spatial,
                n_teams=n_teams,
            )
            sums = column_sums(device, partials)
            if spatial > 1:
                sums = device.compute("sum", sums.reshape(-1, spatial), axis=1)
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
