"""Which of its scored spans a span classifier keeps, with which labels, and in which order."""

from itertools import pairwise

import numpy
from spacy.pipeline import SpanCategorizer

from ...device.array_types import Array
from ...device.base import Device
from ...ops.ends import take_rows
from ...ops.fused.spans import top_scores, top_scores_and_classes
from ...ops.support.checks import F32, I64
from ..tokens.spans import FoundSpans, SpanRuns


class SpanChoice:
    """For one batch. Scores have a row for each span, and a column for each label and then for no label."""

    def __init__(self, component: SpanCategorizer, spans: SpanRuns) -> None:
        self._spans, self._offsets, self._labels = spans, spans.offsets_by_text, component.labels
        self._threshold, self._most_labels = component.cfg["threshold"], component.cfg["max_positive"]
        self._may_overlap = component.cfg["allow_overlap"]
        self.n_classes = len(self._labels) + component.add_negative_label

    @staticmethod
    def nothing() -> FoundSpans:
        """For a batch with no suggestions."""
        none = numpy.empty(0, I64)
        return FoundSpans(none, none, none, [])

    def from_device(self, device: Device, scores: Array) -> FoundSpans:
        """Few spans get a label, so the others' scores stay on the device, but for the highest."""
        if self._most_labels == 1:
            return self._with_one_label(*top_scores_and_classes(device, scores))
        # A NaN may hide a score that passes.
        rows = numpy.flatnonzero(~(top_scores(device, scores) < self._threshold))
        if not len(rows):
            return self._with_any_labels(rows, numpy.empty((0, self.n_classes), F32))
        return self._with_any_labels(rows, device.download(take_rows(device, scores, device.upload(rows))))

    def from_host(self, scores: numpy.ndarray) -> FoundSpans:
        if self._most_labels == 1:
            return self._with_one_label(scores.max(axis=1), scores.argmax(axis=1))
        return self._with_any_labels(numpy.arange(len(scores)), scores)

    def _with_any_labels(self, rows: numpy.ndarray, scores: numpy.ndarray) -> FoundSpans:
        """The scores are those of these rows. No other row may have one that passes."""
        is_kept, n_labels = scores >= self._threshold, len(self._labels)
        if self._most_labels is not None:
            costs = -scores
            costs[:, n_labels:] = numpy.inf
            numpy.put_along_axis(is_kept, costs.argsort()[:, self._most_labels :], False, axis=1)
        places, classes = is_kept[:, :n_labels].nonzero()
        return self._found(rows[places], classes, scores[places, classes])

    def _with_one_label(self, tops: numpy.ndarray, classes: numpy.ndarray) -> FoundSpans:
        is_kept = classes < len(self._labels)
        if self._threshold is not None:
            is_kept &= tops >= self._threshold
        rows = numpy.flatnonzero(is_kept) if self._may_overlap else self._without_overlaps(tops, is_kept)
        return self._found(rows, classes[rows], tops[rows, None])

    def _without_overlaps(self, tops: numpy.ndarray, is_kept: numpy.ndarray) -> numpy.ndarray:
        """Each text's rows from the highest score down, less those that overlap one before them."""
        # NumPy's sort is not stable. Ties fall as in spaCy only if it gets all of a text's scores, as there.
        costs, bounds = -tops, self._offsets.tolist()
        order = numpy.concatenate([start + costs[start:stop].argsort() for start, stop in pairwise(bounds)])
        rows = order[is_kept[order]]
        owners, starts, stops = self._spans.locate(rows)
        firsts, chosen = self._spans.text_offsets[owners], []
        is_taken = bytearray(int(self._spans.text_offsets[-1]))
        for row, start, stop in zip(
            rows.tolist(), (firsts + starts).tolist(), (firsts + stops).tolist(), strict=True
        ):
            if is_taken.find(1, start, stop) < 0:
                is_taken[start:stop] = b"\1" * (stop - start)
                chosen.append(row)
        return numpy.array(chosen, I64)

    def _found(self, rows: numpy.ndarray, classes: numpy.ndarray, scores: numpy.ndarray) -> FoundSpans:
        labels = list(map(self._labels.__getitem__, classes.tolist()))
        has_suggestions = (self._offsets[1:] > self._offsets[:-1]).tolist()
        return FoundSpans(*self._spans.locate(rows), labels, scores, has_suggestions)
