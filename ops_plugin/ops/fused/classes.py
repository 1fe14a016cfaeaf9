"""A classifier's choices and loss, each with one download."""

import numpy

from ...device.arrays import Array
from ...device.base import Device
from ..support.checks import F32, I32
from ..support.grid import WARP, flat_launch

MISSING = -1


def negated(label: int) -> int:
    """The truth that says only that the class is not this one."""
    return -2 - label


def find_best_classes(device: Device, best: Array | int, scores: Array) -> None:
    device.launch(("classes", "best_classes"), *flat_launch(WARP * len(scores)), best, scores, *scores.shape)


def best_classes(device: Device, scores: Array) -> numpy.ndarray:
    best = device.empty(len(scores), I32)
    find_best_classes(device, best, scores)
    return device.download(best)


def cross_entropy(
    device: Device, probabilities: Array, truths: numpy.ndarray, smoothing: float
) -> tuple[float, Array]:
    """Returns the gradient's sum of squares, which is what thinc calls the loss, and the gradient."""
    rows, n_classes = probabilities.shape
    d_scores, squares = device.empty((rows, n_classes), F32), device.empty(rows, F32)
    targets = 1.0 - smoothing, smoothing / max(n_classes - 1, 1)
    arguments = d_scores, squares, probabilities, device.upload(truths), rows, n_classes, *targets
    device.launch(("classes", "cross_entropy"), *flat_launch(WARP * rows), *arguments)
    return float(device.download(squares).sum(dtype="float64")), d_scores
