"""Pooling the rows of spans, and each span's best class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...device.array_types import Array, Shape
from ...device.base import Device
from ..support.checks import F32, I32
from ..support.grid import flat_launch, matrix_launch, pack_size

# `Pooling` and POOLING_BITS in kernels/spans.cu.
POOLINGS, _POOLING_BITS = ("first", "last", "sum", "mean", "max"), 3
# All their kinds have to fit in one of the kernel's arguments.
MOST_POOLINGS = 63 // _POOLING_BITS


class DeviceRuns(NamedTuple):
    """Runs of spans, as `pool_spans` in kernels/spans.cu describes them."""

    # Those of the offsets, the starts and the lengths.
    addresses: Sequence[int]
    n_runs: int
    n_spans: int
    # It keeps the addresses alive, unless a recording does.
    buffer: Array | None = None


def _packed(poolings: Sequence[str]) -> tuple[int, int]:
    """The kernels' `poolings` and `n_parts`."""
    kinds = sum(POOLINGS.index(name) << _POOLING_BITS * part for part, name in enumerate(poolings))
    return kinds, len(poolings)


def pool_spans(
    device: Device,
    X: Array,
    runs: DeviceRuns,
    poolings: Sequence[str],
    start: int,
    stop: int,
    which: Array | None = None,
) -> Array:
    """A row for each of these spans, with its poolings side by side. No span may be empty."""
    n_spans, width = stop - start, X.shape[1]
    Y, V = device.empty((n_spans, len(poolings) * width), F32), pack_size(width, X)
    sizes = runs.n_runs, start, n_spans, width, *_packed(poolings)
    launch = matrix_launch(n_spans, width // V)
    device.launch(("spans", "pool_spans", V), *launch, Y, which, X, *runs.addresses, *sizes)
    return Y


def backprop_pooled_ngrams(
    device: Device,
    shape: Shape,
    dY: Array,
    which: Array | None,
    runs: DeviceRuns,
    n_sizes: int,
    poolings: Sequence[str],
) -> Array:
    """The gradient of rows of this shape, where the runs are each text's n-grams of `n_sizes` sizes."""
    (rows, width), dX = shape, device.empty(shape, F32)
    V = pack_size(width, dX)
    sizes = runs.n_runs, n_sizes, rows, width, *_packed(poolings)
    launch = matrix_launch(rows, width // V)
    device.launch(("spans", "backprop_pooled_ngrams", V), *launch, dX, dY, which, *runs.addresses, *sizes)
    return dX


def top_scores(device: Device, scores: Array) -> numpy.ndarray:
    """Downloads each row's highest score."""
    tops = device.empty(len(scores), F32)
    device.launch(("spans", "top_scores"), *flat_launch(len(scores)), tops, None, scores, *scores.shape)
    return device.download(tops)


def top_scores_and_classes(device: Device, scores: Array) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The same, with the class that has each, in one download."""
    both = device.empty((2, len(scores)), F32)
    outputs = both, device.address(both) + both.nbytes // 2
    device.launch(("spans", "top_scores"), *flat_launch(len(scores)), *outputs, scores, *scores.shape)
    tops, classes = device.download(both)
    return tops, classes.view(I32)
