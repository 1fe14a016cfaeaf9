"""Moves between a batch's rows and the data of thinc's `Padded`, in one launch each way."""

from ...device.array_types import Array, Shape
from ...device.base import Device
from ..support.checks import F32
from ..support.grid import matrix_launch, pack_size
from ..support.schedule import Schedule


def pad_rows(device: Device, rows: Array, schedule: Schedule, times: int, columns: int) -> Array:
    """Gives (times, columns, width), with a column for each sequence, and zeros wherever none reaches."""
    shape = times, columns, rows.shape[1]
    return _move(device, "pad_rows", device.empty(shape, F32), rows, schedule, shape)


def unpad_rows(device: Device, padded: Array, schedule: Schedule) -> Array:
    """The reverse, for dense data that has room for all of the schedule's sequences."""
    rows = device.empty((schedule.n_rows, padded.shape[2]), F32)
    return _move(device, "unpad_rows", rows, padded, schedule, padded.shape)


def _move(device: Device, name: str, target: Array, source: Array, schedule: Schedule, shape: Shape) -> Array:
    times, columns, width = shape
    V = pack_size(width, target)
    launch = matrix_launch(times * columns, width // V)
    device.launch(("padding", name, V), *launch, target, source, schedule.table, schedule.n_sequences, *shape)
    return target
