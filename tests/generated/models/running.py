"""Puts one model through predicting and training, and records all that its user could see."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from thinc.api import Adam, get_current_ops

from .recipes import build, parameters
from .thinc_faults import in_the_weights_dtype
from .values import Caller, Noise, arrays_in, indices_in, outline


class Seen(NamedTuple):
    """A copy of a value on the host."""

    outline: str
    indices: list[list[int]]
    arrays: list[np.ndarray]


class Run:
    """Its `STAGES` are methods, to be called in order. Each adds to the three records."""

    FORWARD_STAGES = ("predict", "begin_update")
    STAGES = (*FORWARD_STAGES, "backprop", "finish_update")

    def __init__(self, case, nudge=0):
        self._case, self._ops, self._noise = case, get_current_ops(), Noise(case.seed, nudge)
        self.model, self._calls = build(case.recipe, self._noise)
        # Each is keyed by a stage and a name.
        self.values: dict[tuple[str, str], Seen] = {}
        self.calls: dict[tuple[str, str], Counter] = {}
        self.shares_memory: dict[tuple[str, str], list[bool]] = {}

    def perform(self, stage):
        self._stage = stage
        self._calls.clear()
        with np.errstate(all="ignore"):
            getattr(self, stage)()
        self.calls[stage, "calls of unknown layers"] = self._calls.copy()

    def predict(self):
        caller, X = self._make_input()
        Y = self.model.predict(X)
        self._record("output", Y)
        self._record("the caller's input afterwards", (X, caller.memory))
        self._record_sharing("output shares memory with the input", Y, caller.memory)

    def begin_update(self):
        self._caller, self._X = self._make_input()
        self._Y, self._backprop = self.model.begin_update(self._X)
        self._record("output", self._Y)
        self._record("the caller's input afterwards", (self._X, self._caller.memory))

    def backprop(self):
        X, Y, caller = self._X, self._Y, Caller(self._ops, self._noise, self._case.gradient_layout)
        dY = Y if self._case.gradient_layout == "the output itself" else caller.make_like(Y)
        dX = self._backprop(dY)
        self._record("input gradient", dX)
        gradients = [node.get_grad(name) for node, name in self._weights() if node.has_grad(name)]
        self._record("weight gradients", list(map(in_the_weights_dtype, gradients)))
        self.half_gradients = {i for i, gradient in enumerate(gradients) if gradient.dtype == "float16"}
        self._record("the caller's gradient afterwards", (dY, caller.memory))
        self._record("the caller's input afterwards", (X, self._caller.memory))
        self._record("the output afterwards", Y)
        self._record_sharing("output shares memory with the input", Y, self._caller.memory)
        self._record_sharing("input gradient shares memory with the caller's", dX, arrays_in(dY))

    def finish_update(self):
        # With the usual eps, Adam would blow the rounding errors of tiny gradients up to whole steps.
        self.model.finish_update(Adam(0.2, eps=0.1))
        self._record("weights", [node.get_param(name) for node, name in self._weights()])
        self._record("next prediction", self.model.predict(self._make_input()[1]))

    def _weights(self):
        return parameters(self.model)

    def _make_input(self):
        caller = Caller(self._ops, self._noise, self._case.input_layout)
        return caller, caller.make(self._case.form, self._case.lengths, self._case.dtype)

    def _download(self, value):
        return [self._ops.to_numpy(array).copy() for array in arrays_in(value)]

    def _record(self, name, value):
        # `with_ragged` puts a Python list where the lengths belong.
        indices = [a if isinstance(a, list) else self._ops.to_numpy(a).tolist() for a in indices_in(value)]
        self.values[self._stage, name] = Seen(outline(value), indices, self._download(value))

    def _record_sharing(self, name, result, given):
        """Overwrites what was given, and sees which arrays of the result change."""
        before = self._download(result)
        for array in given:
            array += 1
        pairs = zip(before, self._download(result), strict=True)
        self.shares_memory[self._stage, name] = [not np.array_equal(*pair, equal_nan=True) for pair in pairs]
