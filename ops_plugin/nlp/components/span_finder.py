"""The span finder, with one download of scores for each batch, and starts and ends paired in bulk."""

from collections.abc import Iterable
from typing import cast

import numpy
import spacy.pipeline
from spacy.training import Example
from thinc.types import Floats2d

from ...arrays import ranges
from ...fusion.record import on_card_of
from ...upstream.spacy_internals import span_finder_truths
from ..host_ops import HOST_OPS
from ..tokens.columns import Tokens
from ..tokens.spans import FoundSpans
from .trainable import ChoosingOnHost

# The columns of the scores.
_START, _END = range(2)


class SpanFinder(ChoosingOnHost, spacy.pipeline.SpanFinder):
    _scores_each_token = _update_only_reads = True

    def _write_scores(self, tokens: Tokens, scores: numpy.ndarray) -> None:
        if scores.shape != (tokens.n_tokens, 2):
            return self._set_on_docs(tokens, scores)
        cfg = self.cfg
        found = _find_spans(scores >= cfg["threshold"], tokens.lengths, cfg["min_length"], cfg["max_length"])
        tokens.write_spans(cfg["spans_key"], FoundSpans(*found, [""] * len(found[0])))

    def get_loss(self, examples: Iterable[Example], scores: Floats2d) -> tuple[float, Floats2d]:
        # The loss has to come to the host anyway, and two scores for each token cost little more to fetch.
        truths, is_known = span_finder_truths(self, examples, HOST_OPS)
        d_scores = (HOST_OPS.asarray(scores) - truths) * is_known
        with on_card_of(self.model):
            return float(numpy.square(d_scores).sum()), cast(Floats2d, self.model.ops.asarray(d_scores))


def _find_spans(
    is_boundary: numpy.ndarray, lengths: numpy.ndarray, min_length: int | None, max_length: int | None
) -> tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]:
    """The number of each span's doc, and its start and stop there. They are ordered by those three.

    The ends that suit a start are a run of all the batch's ends, so two searches find them.
    """
    starts, ends = numpy.flatnonzero(is_boundary[:, _START]), numpy.flatnonzero(is_boundary[:, _END])
    stops, doc_stops = ends + 1, lengths.cumsum()
    owners = doc_stops.searchsorted(starts, "right")
    # No span is this long. Holding the limits to it keeps the sums below from overflowing.
    too_long = len(is_boundary) + 1
    shortest = 1 if min_length is None else min(max(min_length, 1), too_long)
    longest = too_long if max_length is None else min(max_length, too_long)
    firsts = stops.searchsorted(starts + shortest)
    limits = stops.searchsorted(numpy.minimum(starts + longest, doc_stops[owners]), "right")
    counts = numpy.maximum(limits - firsts, 0)
    owners = owners.repeat(counts)
    doc_starts = (doc_stops - lengths)[owners]
    return owners, starts.repeat(counts) - doc_starts, stops[ranges(firsts, counts)] - doc_starts
