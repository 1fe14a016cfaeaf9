"""An encoder block: a matrix product, and one kernel for all that follows it."""

from typing import NamedTuple

from ...device.array_types import Array
from ...device.base import Device
from ...device.source import Kernel
from ..support.checks import F32
from ..support.grid import ceil_div
from ..support.slices import Slicing, Teamwork, held_teamwork, launch_slices, resident_teams
from .dense import IDENTITY, Activation, ColumnSums
from .spacing import rows_of_either

# The backward pass holds eight arrays of this many values in registers.
_VALUES_PER_THREAD = 12
# Each team leaves a row of partial sums, which should be few beside the rows that it read.
_MIN_ROWS_PER_TEAM = 4
# The winning piece is stored in a byte.
MAX_PIECES = 256


class BlockWeights(NamedTuple):
    """The last three are addresses."""

    width: int
    pieces: int
    bias: int | None  # None leaves out the bias
    G: int | None  # None leaves out the norm
    b: int | None


class Trace(NamedTuple):
    """What the backward pass needs."""

    H: Array | None = None
    rstd: Array | None = None
    which: Array | None = None
    Z: Array | None = None


_NO_TRACE = Trace()


def row_teamwork(width: int) -> Teamwork | None:
    """None if a row does not fit a team's registers."""
    return held_teamwork(width, 1 if width % 4 else 4, _VALUES_PER_THREAD)


def finish_block(
    device: Device,
    Z: Array,
    weights: BlockWeights,
    activation: Activation,
    residual: Array | None,
    windows: tuple[int, int],
    dropout: tuple[int, int, float],
    is_train: bool,
) -> tuple[Array, Trace]:
    """`windows` are those of `residual` and of the result."""
    rows, (width, pieces, bias, G, b) = len(Z), weights
    Y, trace = device.empty((rows, (2 * windows[1] + 1) * width), F32), _NO_TRACE
    if is_train:
        trace = Trace(
            None if G is None else device.empty((rows, width), F32),
            None if G is None else device.empty(rows, F32),
            device.empty((rows, width), "uint8") if pieces > 1 else None,
            None if activation is IDENTITY else Z,
        )
    plan = row_teamwork(width)
    assert plan
    arguments = Y, *trace[:3], Z, bias, G, b, residual, *windows, *dropout, *activation.parameters
    kernel: Kernel = ("blocks", "block", pieces, *activation.template_arguments)
    launch_slices(device, kernel, Slicing(rows, 1, 1, width), plan, *arguments)
    return Y, trace


def backprop_block(
    device: Device,
    dY: tuple[Array | None, Array | None, int],
    weights: BlockWeights,
    activation: Activation,
    trace: Trace,
    dropout: tuple[int, int, float],
    gradients: tuple[Array | None, Array | None, Array | None],
    has_residual: bool,
) -> tuple[Array, Array | None, ColumnSums]:
    """`dY` is a plain part, a windowed part and its window.

    Returns the gradients of Z and of the residual, and what to add to the `gradients` of G, b and the bias.
    """
    (d_plain, d_windowed, window), (width, pieces, bias, G, _) = dY, weights
    rows = rows_of_either(d_plain, d_windowed)
    slicing, plan = Slicing(rows, 1, 1, width), row_teamwork(width)
    assert plan
    n_teams = min(resident_teams(device, slicing, plan), ceil_div(rows, _MIN_ROWS_PER_TEAM))
    dZ = device.empty((rows, width * pieces), F32)
    d_total = device.empty((rows, width), F32) if has_residual else None
    partials = device.empty((n_teams, (2 + pieces) * width), F32)
    arguments = dZ, d_total, partials, d_plain, d_windowed, *trace, bias, G, window, *dropout
    kernel: Kernel = ("blocks", "backprop_block", pieces, *activation.template_arguments)
    launch_slices(device, kernel, slicing, plan, *arguments, *activation.parameters, n_teams=n_teams)
    return dZ, d_total, ColumnSums(*gradients, partials, n_teams, (2 + pieces) * width, width)
