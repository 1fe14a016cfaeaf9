"""The whole-batch form of each loss. None means that nothing has changed, and thinc's own code must run."""

from collections.abc import Sequence
from itertools import accumulate, chain
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy
from thinc.loss import CategoricalCrossentropy, CosineDistance, L2Distance, SequenceCategoricalCrossentropy

from ...device.array_types import Array, Shape
from ...device.base import Device
from ...ops.fused import losses as kernels
from ...ops.fused.losses import Outcome, Truths, Wanted
from ...ops.support.array_lists import dtype_of, shape_of
from ...ops.support.checks import F32, I32, I64

_rows_of, _width_of = itemgetter(0), itemgetter(1)
# The label that stands for a missing name. No name has a negative one.
_MISSING = -1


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


def all_are(expected: object, values: list[Any]) -> bool:
    """Quicker than a set, which would hash each value."""
    return values.count(expected) == len(values)


def read_truths(
    device: Device, loss: CategoricalCrossentropy, truths: Sequence[Any], shapes: list[Shape]
) -> Truths | None:
    """Takes an entry for each matrix of guesses. Whatever thinc would refuse gives None, for its error."""
    n_classes, kind = shapes[0][1], type(truths[0])
    if not all_are(kind, list(map(type, truths))) or not _has_usual_options(loss, n_classes):
        return None
    if kind is device.array_type and truths[0].dtype == F32:
        fits = list(map(shape_of, truths)) == shapes and all_are(F32, list(map(dtype_of, truths)))
        return Truths(truths, _missing_label(loss)) if fits and not loss.label_smoothing else None
    if kind not in (list, device.array_type, numpy.ndarray) or not _can_smooth(loss, n_classes):
        return None
    if kind is list:
        return _read_lists(device, loss, truths, shapes)
    return _read_label_arrays(device, loss, truths, shapes)


def _has_usual_options(loss: CategoricalCrossentropy, n_classes: int) -> bool:
    names, missing = loss.names, loss.missing_value
    if names is not None and not (isinstance(names, (list, tuple)) and len(names) in (0, n_classes)):
        return False
    if isinstance(missing, (int, numpy.integer)):
        return -(2**63) <= missing < 2**63
    return missing is None or isinstance(missing, str)


def _can_smooth(loss: CategoricalCrossentropy, n_classes: int) -> bool:
    """thinc demands that a label's own class stays the likeliest."""
    smoothing = loss.label_smoothing
    is_number = isinstance(smoothing, (int, float, numpy.floating))
    return is_number and (smoothing == 0 or 0 < smoothing < (n_classes - 1) / n_classes)


def _missing_label(loss: CategoricalCrossentropy) -> int | None:
    missing = loss.missing_value
    return None if missing is None or isinstance(missing, str) else int(missing)


def _smoothed(loss: CategoricalCrossentropy, n_classes: int) -> tuple[float, float]:
    smoothing = loss.label_smoothing
    return float(1 - smoothing), float(smoothing / max(n_classes - 1, 1))


def _read_label_arrays(
    device: Device, loss: CategoricalCrossentropy, arrays: Sequence[Any], shapes: list[Shape]
) -> Truths | None:
    dtype, missing = arrays[0].dtype, _missing_label(loss)
    if dtype.kind not in "iu" or not all_are(dtype, list(map(dtype_of, arrays))):
        return None
    if list(map(shape_of, arrays)) != list(zip(map(_rows_of, shapes), strict=True)):
        return None
    if dtype.kind == "u" and missing is not None and missing < 0:
        # No unsigned label equals it, though a huge one would once it is cast.
        missing = None
    if type(arrays[0]) is not device.array_type:
        arrays = [device.upload(numpy.concatenate(arrays, dtype=I64))]
    return Truths(arrays, missing, *_smoothed(loss, shapes[0][1]))


def _read_lists(
    device: Device, loss: CategoricalCrossentropy, lists: Sequence[list[Any]], shapes: list[Shape]
) -> Truths | None:
    if list(map(len, lists)) != list(map(_rows_of, shapes)):
        return None
    n_classes, values = shapes[0][1], list(chain.from_iterable(lists))
    types = set(map(type, values))
    if types <= {int, bool}:
        try:
            labels = numpy.fromiter(values, I32, len(values))
        except OverflowError:
            return None
        return Truths([device.upload(labels)], _missing_label(loss), *_smoothed(loss, n_classes))
    if not loss.names or not types <= {str, numpy.str_, NoneType}:
        return None
    label_of = {name: _label_for(loss, name, n_classes) for name in set(values)}
    if None in label_of.values():
        return None
    labels = numpy.fromiter(map(label_of.__getitem__, values), I32, len(values))
    return Truths([device.upload(labels)], _MISSING, *_smoothed(loss, n_classes), may_negate=True)


def _label_for(loss: CategoricalCrossentropy, name: Any, n_classes: int) -> int | None:
    if name == loss.missing_value:
        return _MISSING
    prefix = loss.neg_prefix
    is_negated = bool(name and prefix and name.startswith(prefix))
    # thinc numbers the names when the loss is made, and does not look at a later change to their order.
    label = loss._name_to_i.get(name.removeprefix(prefix) if is_negated else name)
    if label is None or not 0 <= label < n_classes:
        return None
    if not is_negated:
        return label
    # With smoothing, thinc gives a negated class a target below zero, and then refuses it.
    return None if loss.label_smoothing else n_classes + label
