"""The whole-batch form of each loss. None means that nothing has changed, and thinc's own code must run."""

from collections.abc import Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy
from thinc.loss import CategoricalCrossentropy, CosineDistance, L2Distance, SequenceCategoricalCrossentropy

from ...device.array_types import Array, Shape
from ...device.base import Device
from ...ops.fused import losses as kernels
from ...ops.fused.losses import Outcome, Truths, Wanted
from ...ops.support.checks import F32
from .truths import all_are, dtype_of, read_truths, shape_of

_width_of = itemgetter(1)


def crossentropy(
    device: Device, loss: CategoricalCrossentropy, guesses: Any, truths: Any, wanted: Wanted
) -> Outcome | None:
    if not _is_float32(device, guesses) or len(shape := guesses.shape) != 2 or shape[1] == 0:
        return None
    read = read_truths(device, loss, [truths], [shape])
    if read is None:
        return None
    divisor = shape[0] if loss.normalize else 1
    outcome, report = kernels.categorical(device, [guesses], read, [shape[0]], divisor, wanted)
    if not report.read().has_bad_index:
        return outcome
    if read.arrays[0].dtype != F32:
        _raise_for_labels(device, guesses, read)
    # Mostly thinc raises now. But a loss with names turns a truth of -1 into 0, in the caller's array.
    return None


def _raise_for_labels(device: Device, guesses: Any, truths: Truths) -> None:
    """Raises what thinc does on the CPU.

    On a card, its own code would wrap a stray label round without a word, and trip over labels on the host.
    """
    if not truths.may_negate:
        labels = device.download(truths.arrays[0])
        present = labels if truths.missing is None else labels[labels != truths.missing]
        # thinc's error for a stray label is NumPy's, from just such a lookup.
        numpy.arange(guesses.shape[1]).take(present, axis=0)
    # The labels are sound, so the guesses are not, and thinc refuses them whatever the truths are.
    CategoricalCrossentropy().get_grad(guesses, guesses)


def sequence_crossentropy(
    device: Device, loss: SequenceCategoricalCrossentropy, guesses: Any, truths: Any, wanted: Wanted
) -> tuple[list[Array] | None, Array | None] | None:
    """After None, thinc goes through the sequences with `crossentropy`, so the first bad one raises."""
    containers = list, tuple, device.array_type, numpy.ndarray
    if type(guesses) not in containers or type(truths) not in containers or loss.cc.normalize:
        return None
    if len(guesses) != len(truths):
        return None
    guesses, truths = list(guesses), list(truths)
    shapes = _shapes_of_matrices(device, guesses)
    read = read_truths(device, loss.cc, truths, shapes) if shapes else None
    if read is None:
        return None
    ends, divisor = list(accumulate(map(len, guesses))), len(guesses) if loss.normalize else 1
    (gradient, total), report = kernels.categorical(device, guesses, read, ends, divisor, wanted)
    # The host makes the views while the device works.
    gradients = None if gradient is None else device.split(gradient, ends)
    return None if report.read().has_bad_index else (gradients, total)


def _shapes_of_matrices(device: Device, arrays: Sequence[Any]) -> list[Shape]:
    """No shapes, unless all are float32 matrices on the device, with one width that is not zero."""
    if not all_are(device.array_type, list(map(type, arrays))):
        return []
    shapes = list(map(shape_of, arrays))
    if set(map(len, shapes)) != {2} or not all_are(F32, list(map(dtype_of, arrays))):
        return []
    width = shapes[0][1]
    return shapes if width and all_are(width, list(map(_width_of, shapes))) else []


def l2_distance(
    device: Device, loss: L2Distance, guesses: Any, truths: Any, wanted: Wanted
) -> Outcome | None:
    if not _are_comparable(device, guesses, truths) or guesses.ndim == 0:
        return None
    return kernels.l2_distance(device, guesses, truths, len(guesses) if loss.normalize else 1, wanted)


def cosine_distance(
    device: Device, loss: CosineDistance, guesses: Any, truths: Any, wanted: Wanted
) -> Outcome | None:
    if not _are_comparable(device, guesses, truths) or guesses.ndim != 2:
        return None
    divisor = len(guesses) if loss.normalize else 1
    return kernels.cosine_distance(device, guesses, truths, bool(loss.ignore_zeros), divisor, wanted)


def _is_float32(device: Device, value: Any) -> bool:
    return type(value) is device.array_type and value.dtype == F32


def _are_comparable(device: Device, guesses: Any, truths: Any) -> bool:
    are_floats = _is_float32(device, guesses) and _is_float32(device, truths)
    return are_floats and guesses.shape == truths.shape and guesses.size > 0
