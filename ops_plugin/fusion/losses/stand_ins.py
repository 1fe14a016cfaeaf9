"""The methods that stand in for those of thinc's loss classes, and when they step aside."""

import hashlib
import inspect
import warnings
from collections.abc import Callable
from functools import cache, wraps
from operator import attrgetter
from typing import Any

import numpy
import thinc.loss
import thinc.util
from thinc.loss import CategoricalCrossentropy, CosineDistance, L2Distance, SequenceCategoricalCrossentropy

from ...device.base import Device
from ...device.cuda import gpu
from ...ops.fused.losses import Wanted
from ...upstream.versions import mending_command
from . import forms

Method = Callable[..., Any]
# One of the functions in forms.py.
Form = Callable[[Device, Any, Any, Any, Wanted], tuple[Any, Any] | None]

# The values of `source_digest` for the versions of thinc that we have checked: 8.3.12, and 8.3.13 to 10.0.0.
CHECKED_SOURCES = {"4e9277bbc7fc3590", "6cd6e313df300fb9"}

_WANTED = {
    "__call__": Wanted(gradient=True, loss=True),
    "get_grad": Wanted(gradient=True, loss=False),
    "get_loss": Wanted(gradient=False, loss=True),
}
# Each class has its form, and the other methods whose work that does.
_FORMS: dict[type, tuple[Form, tuple[str, ...]]] = {
    CategoricalCrossentropy: (forms.crossentropy, ("convert_truths", "_get_loss_from_grad")),
    SequenceCategoricalCrossentropy: (forms.sequence_crossentropy, ("_get_loss_from_grad",)),
    L2Distance: (forms.l2_distance, ()),
    CosineDistance: (forms.cosine_distance, ("get_similarity",)),
}


@cache
def source_digest() -> str | None:
    """Of the code that the forms restate. None if thinc was installed without its source."""
    try:
        source = inspect.getsource(thinc.loss) + inspect.getsource(thinc.util.to_categorical)
    except OSError:
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def batch_methods(ops: Any) -> list[tuple[type, str, Method]]:
    """Each class, the name of a method, and what to bind to it while our backend `ops` is active."""
    if source_digest() not in CHECKED_SOURCES:
        cause = f"thinc {thinc.__version__} has code that we have not checked"
        message = f"ops_plugin leaves the losses to thinc, since {cause}: run `{mending_command('thinc')}`"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return []
    stand_ins: dict[type, _StandIn] = {}
    for owner, (form, helpers) in _FORMS.items():
        if all(_is_thincs(vars(owner)[name]) for name in (*_WANTED, *helpers)):
            stand_ins[owner] = _StandIn(ops, owner, form, helpers, stand_ins)
    return [(owner, *method) for owner, each in stand_ins.items() for method in each.methods.items()]


def _is_thincs(method: object) -> bool:
    """A program may have replaced it, with a wrapper that has even taken its name."""
    return getattr(method, "__globals__", None) is vars(thinc.loss)


class _StandIn:
    """Our methods for one class."""

    def __init__(
        self, ops: Any, owner: type, form: Form, helpers: tuple[str, ...], others: dict[type, "_StandIn"]
    ) -> None:
        self._ops, self._form, self._others = ops, form, others
        self._has_inner_loss = owner is SequenceCategoricalCrossentropy
        self.methods = {name: self._method(vars(owner)[name], wanted) for name, wanted in _WANTED.items()}
        self._names = *self.methods, *helpers
        self._methods_of = attrgetter(*self._names)
        self._expected = *self.methods.values(), *(vars(owner)[name] for name in helpers)

    def _method(self, original: Method, wanted: Wanted) -> Method:
        @wraps(original)
        def method(self: object, guesses: object, truths: object) -> object:
            outcome = attempt(self, guesses, truths, wanted)
            if outcome is None:
                return original(self, guesses, truths)
            gradient, loss = outcome
            if not wanted.loss:
                return gradient
            if type(loss) is numpy.ndarray:
                # The emulator's arrays can be NumPy's, whose sum is a scalar.
                loss = loss[()]
            return (gradient, loss) if wanted.gradient else loss

        attempt = self._attempt
        return method

    def _attempt(self, loss: object, guesses: Any, truths: Any, wanted: Wanted) -> tuple[Any, Any] | None:
        ops = self._ops
        # Host arrays must not even ask for the device, which a forked process cannot have.
        first = guesses[0] if isinstance(guesses, (list, tuple)) and guesses else guesses
        if type(first) is not ops.xp.ndarray or not self.is_unchanged(loss):
            return None
        if ops._has_several_cards and not _are_on_current_card(type(first), guesses, truths):
            return None
        return self._form(ops._device, loss, guesses, truths, wanted)

    def is_unchanged(self, loss: Any) -> bool:
        """Whether no method has been replaced: by a subclass, on the class or on the object."""
        if self._methods_of(type(loss)) != self._expected or not vars(loss).keys().isdisjoint(self._names):
            return False
        if not self._has_inner_loss:
            return True
        inner = self._others.get(CategoricalCrossentropy)
        return (
            inner is not None and isinstance(loss.cc, CategoricalCrossentropy) and inner.is_unchanged(loss.cc)
        )


def _are_on_current_card(array_type: type, *arguments: Any) -> bool:
    values = [value for each in arguments for value in (each if isinstance(each, list | tuple) else [each])]
    return {gpu.card_of(value) for value in values if type(value) is array_type} == {gpu.current_card()}
