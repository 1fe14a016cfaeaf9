"""Puts rows of zeros around sequences, and takes them out again."""

from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array
from ...device.base import Device
from ..support.checks import F32
from ..support.grid import matrix_launch, pack_size


class Spacing(NamedTuple):
    rows: int  # zeros included
    starts: Array | int | None
    n_sequences: int  # without `starts`, the length of the only one
    pad: int


def no_spacing(rows: int) -> Spacing:
    return Spacing(rows, None, rows, 0)


def spacing_of(device: Device, lengths: numpy.ndarray, pad: int) -> Spacing:
    """As in thinc's `flatten`, empty sequences get no zeros."""
    if not pad or len(lengths) == 1:
        rows = int(lengths.sum())
        return Spacing(rows + 2 * pad, None, rows, pad)
    starts = offsets_of(lengths[lengths > 0] + pad)
    return Spacing(int(starts[-1]) + pad, device.upload(starts), len(starts) - 1, pad)


def space_out(device: Device, X: Array, spacing: Spacing, first: int, rows: int, window: int = 0) -> Array:
    """`rows` spaced rows from `first` on, each between `window` neighbours."""
    width = X.shape[1]
    Y, V = device.empty((rows, (2 * window + 1) * width), F32), pack_size(width, X)
    launch = matrix_launch(rows, width // V)
    device.launch(("spacing", "space_out", V), *launch, Y, X, *spacing[1:], first, rows, width, window)
    return Y


def close_up(
    device: Device,
    X: Array,
    plain: Array | None,
    spacing: Spacing,
    first: int,
    windowed: Array | None = None,
    window: int = 0,
) -> Array:
    """Writes spaced rows from `first` on to their places in X, adding the windows that hold them."""
    rows, width = rows_of_either(plain, windowed), X.shape[1]
    V = pack_size(width, X)
    sizes = *spacing[1:], first, rows, width, window
    device.launch(("spacing", "close_up", V), *matrix_launch(rows, width // V), X, plain, windowed, *sizes)
    return X


def rows_of_either(plain: Array | None, windowed: Array | None) -> int:
    """The rows of a gradient that comes in two parts, one of which may be missing."""
    part = windowed if plain is None else plain
    assert part is not None
    return len(part)
