"""Spans as columns: those that a model is to score, and those that a stage has found."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy
from spacy.tokens import Doc, Span, SpanGroup
from thinc.types import Ragged

from ...arrays import offsets_of
from ...fusion.exchange import StandIn
from ...ops.support.checks import I32, I64


class SpanRuns(StandIn):
    """Suggested spans, in runs. Those of a run have one length, and each starts a token after the last.

    So a text's n-grams of one size are one run, however long the text is. No span is empty.
    """

    def __init__(
        self,
        text_offsets: numpy.ndarray,
        starts: numpy.ndarray,
        lengths: numpy.ndarray,
        counts: numpy.ndarray,
    ) -> None:
        """The offsets of the texts' tokens; and each run's first token in the batch, length and spans."""
        self.text_offsets, self.starts, self.lengths = text_offsets, starts, lengths
        self.offsets = offsets_of(counts)
        self.n_spans = int(self.offsets[-1])

    @classmethod
    def of_ngrams(cls, text_offsets: numpy.ndarray, sizes: Sequence[int]) -> "SpanRuns":
        """In the order of spaCy's suggester: by text, then by size, then by start."""
        n_tokens = numpy.diff(text_offsets)
        lengths = numpy.tile(numpy.array(sizes, I64), len(n_tokens))
        counts = numpy.maximum(n_tokens.repeat(len(sizes)) - lengths + 1, 0)
        return cls(text_offsets, text_offsets[:-1].repeat(len(sizes)), lengths, counts)

    @classmethod
    def of_spans(cls, text_offsets: numpy.ndarray, spans: Ragged) -> "SpanRuns | None":
        """From each text's starts and stops, on the host. None unless each is some of its text's tokens."""
        bounds, counts = numpy.asarray(spans.dataXd), numpy.asarray(spans.lengths)
        if bounds.shape[1:] != (2,) or {bounds.dtype.kind, counts.dtype.kind} != {"i"}:
            return None
        if counts.shape != (len(text_offsets) - 1,) or counts.min() < 0 or counts.sum() != len(bounds):
            return None
        starts, stops = bounds.astype(I64).T
        if numpy.any((starts < 0) | (stops <= starts) | (stops > numpy.diff(text_offsets).repeat(counts))):
            return None
        return cls(
            text_offsets, text_offsets[:-1].repeat(counts) + starts, stops - starts, numpy.ones_like(starts)
        )

    @property
    def offsets_by_text(self) -> numpy.ndarray:
        """Where each text's spans start, and where the last one's end."""
        has_spans = self.offsets[1:] > self.offsets[:-1]
        owners = self.text_offsets.searchsorted(self.starts[has_spans], "right") - 1
        offsets = numpy.append(self.offsets[:-1][has_spans], self.n_spans)
        return offsets[owners.searchsorted(numpy.arange(len(self.text_offsets)))]

    def locate(self, spans: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]:
        """For spans that are numbered across the batch, each one's text, and its start and stop there."""
        runs = self.offsets.searchsorted(spans, "right") - 1
        starts = self.starts[runs] + spans - self.offsets[runs]
        owners = self.text_offsets.searchsorted(starts, "right") - 1
        starts -= self.text_offsets[owners]
        return owners, starts, starts + self.lengths[runs]

    def export(self) -> Ragged:
        """As a suggester gives them, on the host."""
        bounds = numpy.stack(self.locate(numpy.arange(self.n_spans))[1:], axis=1)
        return Ragged(bounds.astype(I32), numpy.diff(self.offsets_by_text).astype(I32))  # type: ignore[arg-type]


class FoundSpans(NamedTuple):
    """One span group for each text of a batch. The arrays have an item for each span, text after text."""

    # The place of each span's text, and its start and stop among that text's tokens.
    owners: numpy.ndarray
    starts: numpy.ndarray
    stops: numpy.ndarray
    labels: list[str]
    scores: numpy.ndarray | None = None
    # Whether each text's group has scores at all, even if it has no span.
    has_scores: Sequence[bool] = ()


class GroupWriter:
    """Gives one doc after another its span group."""

    def __init__(self, key: str, found: FoundSpans, n_texts: int) -> None:
        self._key, self._found = key, found
        self._bounds = found.owners.searchsorted(numpy.arange(n_texts + 1)).tolist()

    def __call__(self, place: int, doc: Doc) -> None:
        found, own = self._found, slice(self._bounds[place], self._bounds[place + 1])
        bounds = found.starts[own].tolist(), found.stops[own].tolist()
        group = SpanGroup(doc, name=self._key, spans=list(map(Span, repeat(doc), *bounds, found.labels[own])))
        if found.scores is not None and found.has_scores[place]:
            # spaCy makes the array out of a list, so an empty one has NumPy's default type and shape.
            group.attrs["scores"] = found.scores[own].copy() if len(group) else numpy.array([])
        doc.spans[self._key] = group
