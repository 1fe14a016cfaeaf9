"""A classifier's choices, with one download."""

import numpy

from ...device.array_types import Array
from ...device.base import Device
from ..support.checks import I32
from ..support.grid import WARP, flat_launch

# With `marks_ties`, this is the choice for a row whose highest score is that of several classes.
TIED = -1


def find_best_classes(device: Device, best: Array | int, scores: Array, marks_ties: bool = False) -> None:
    kernel = "classes", "best_classes", marks_ties
    device.launch(kernel, *flat_launch(WARP * len(scores)), best, scores, *scores.shape)


def best_classes(device: Device, scores: Array, marks_ties: bool = False) -> numpy.ndarray:
    best = device.empty(len(scores), I32)
    find_best_classes(device, best, scores, marks_ties)
    return device.download(best)
