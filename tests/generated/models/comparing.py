"""Finds where an accelerated model differs from the same model unaccelerated."""

import functools
import traceback
from collections import Counter

import numpy as np

from ops_plugin import accelerate, explain

from ..search import Difference
from .running import Run
from .thinc_faults import mend_dish, sum_concatenated_gradients, watch_for_overwriting

# Of an array's largest value, or of one if that is smaller: float32 sums, through a dozen layers.
ROUNDING = 2e-5
NUDGES = (1, -1, 2, -2, 3, -3, 4, -4)


class Reference:
    """The unaccelerated run. `stages` are those whose results count, and `notes` say why some do not."""

    def __init__(self, case, nudge=0):
        self.case, self.run, self.stages, self.notes = case, Run(case, nudge), [], set()
        sum_concatenated_gradients(self.run.model)
        mend_dish(self.run.model)
        overwritten = watch_for_overwriting(self.run.model)
        for stage in Run.STAGES:
            try:
                self.run.perform(stage)
            except Exception:
                self.notes.add("thinc fails")
                break
            if overwritten:
                self.notes.add("what a backward pass reads was overwritten")
                break
            if not all(np.isfinite(a).all() for seen in self.run.values.values() for a in seen.arrays):
                self.notes.add("thinc fails")
                break
            self.stages.append(stage)

    @property
    def goes_forward(self):
        return len(self.stages) >= len(Run.FORWARD_STAGES)

    @functools.cached_property
    def _nudged(self):
        return [Reference(self.case, nudge).run for nudge in NUDGES]

    def unsteadiness(self, key, i):
        """How far one of the reference's own arrays moves when its weights and data move by rounding errors.

        It is far only at a near tie in a maximum, on the edge between two float16 values, or in a norm of
        nearly equal values. Each nudge is made both ways, so one of the two crosses any such edge.
        """
        expected = self.run.values[key].arrays[i]
        return max(
            _distance(run.values[key].arrays[i], expected) for run in self._nudged if key in run.values
        )


def _distance(actual, expected):
    return np.abs(actual.astype("float64") - expected).max(initial=0)


def differences_from(reference):
    """Those of the first stage that has any, since later ones follow from them. Adds to the notes."""
    run = Run(reference.case)
    unaccelerated = explain(run.model)
    if explain(accelerate(run.model)) == unaccelerated:
        reference.notes.add("nothing to accelerate")
    for stage in reference.stages:
        try:
            run.perform(stage)
        except Exception as error:
            return [Difference(f"{stage}: {type(error).__name__}", traceback.format_exc(limit=-3))]
        found = [
            Difference(f"{stage}: {name}{aspect}", detail)
            for compare in (_compare_values, _compare_calls, _compare_sharing)
            for name, aspect, detail in compare(run, reference, stage)
        ]
        if found:
            return found
    return []


def _of_stage(record, stage):
    return [(key, value) for key, value in record.items() if key[0] == stage]


def _compare_values(run, reference, stage):
    for key, expected in _of_stage(reference.run.values, stage):
        actual = run.values[key]
        if (actual.outline, actual.indices) != (expected.outline, expected.indices):
            detail = (
                f"got      {actual.outline} {actual.indices}\nexpected {expected.outline} {expected.indices}"
            )
            yield key[1], ", in type, shape or dtype", detail
            continue
        for i, (got, wanted) in enumerate(zip(actual.arrays, expected.arrays, strict=True)):
            distance, tolerance = _distance(got, wanted), ROUNDING * float(np.abs(wanted).max(initial=1))
            if key[1] == "weight gradients" and i in reference.run.half_gradients:
                # thinc stored this one as float16, so it has only that format's precision.
                tolerance *= float(np.finfo("float16").eps) / ROUNDING
            if distance <= tolerance:
                continue
            if distance <= tolerance + 2 * reference.unsteadiness(key, i):
                reference.notes.add("rounding decides")
                continue
            yield key[1], "", f"array {i} is off by {distance:.3g}, where rounding explains {tolerance:.3g}"
            break


def _compare_calls(run, reference, stage):
    for key, expected in _of_stage(reference.run.calls, stage):
        actual = run.calls[key]
        if actual != expected:
            has_same_counts = _without_outlines(actual) == _without_outlines(expected)
            aspect = ", in what they are given" if has_same_counts else ", in number"
            yield key[1], aspect, f"extra   {dict(actual - expected)}\nmissing {dict(expected - actual)}"


def _without_outlines(calls):
    return Counter((name, direction) for name, direction, _ in calls.elements())


def _compare_sharing(run, reference, stage):
    for key, expected in _of_stage(reference.run.shares_memory, stage):
        actual = run.shares_memory[key]
        if any(shares and not may_share for shares, may_share in zip(actual, expected, strict=False)):
            yield key[1], "", f"for each array, got {actual} and expected {expected}"
