"""A classifier's choices, with one download."""

import numpy

from ...device.array_types import Array
from ...device.base import Device
from ..support.checks import I32
from ..support.grid import WARP, flat_launch


def find_best_classes(device: Device, best: Array | int, scores: Array) -> None:
    device.launch(("classes", "best_classes"), *flat_launch(WARP * len(scores)), best, scores, *scores.shape)


def best_classes(device: Device, scores: Array) -> numpy.ndarray:
    best = device.empty(len(scores), I32)
    find_best_classes(device, best, scores)
    return device.download(best)
