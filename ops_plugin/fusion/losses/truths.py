"""Brings each form of a cross-entropy's truths to the kernel's. None means that thinc's own code must run.

That includes all that thinc would refuse before it looks at the device's values, so its errors are its own.
"""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from types import NoneType
from typing import Any

import numpy
from thinc.loss import CategoricalCrossentropy

from ...device.array_types import Shape
from ...device.base import Device
from ...ops.fused.losses import Truths
from ...ops.support.checks import F32, I32, I64

# The label that stands for a missing name. No name has a negative one.
_MISSING = -1

dtype_of, shape_of = attrgetter("dtype"), attrgetter("shape")
_rows_of = itemgetter(0)


def all_are(expected: object, values: list[Any]) -> bool:
    """Quicker than a set, which would hash each value."""
    return values.count(expected) == len(values)


def read_truths(
    device: Device, loss: CategoricalCrossentropy, truths: Sequence[Any], shapes: list[Shape]
) -> Truths | None:
    """`truths` has an entry for each of the guesses' shapes, which are those of matrices of one width."""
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
