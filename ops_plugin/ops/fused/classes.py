"""A classifier's choices, with one download."""

from collections.abc import Callable

import numpy

from ...device.arrays import Array
from ...device.base import Device
from ..support.checks import I32
from ..support.grid import WARP, flat_launch


def find_best_classes(device: Device, best: Array | int, scores: Array) -> None:
    device.launch(("classes", "best_classes"), *flat_launch(WARP * len(scores)), best, scores, *scores.shape)


def best_classes(device: Device, scores: Array, meanwhile: Callable[[], None] | None = None) -> numpy.ndarray:
    """`meanwhile` is work for the host, to be done before it waits for the device."""
    best = device.empty(len(scores), I32)
    find_best_classes(device, best, scores)
    if meanwhile:
        meanwhile()
    return device.download(best)
