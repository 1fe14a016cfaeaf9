"""Cuts docs into the overlapping spans of `with_strided_spans`, all at once."""

import numpy

from ....arrays import offsets_of, ranges
from ....ops.support.checks import F32, I64
from ..encoder.slabs import Spans
from .pieces import Pieces


def strided_spans(pieces: Pieces, pieces_per_doc: numpy.ndarray, window: int, stride: int) -> Spans:
    """The output has a row for each piece but the markers. One that is in two spans gets half from each."""
    n_rows, sizes = len(pieces.ids), pieces_per_doc + 2
    offsets = offsets_of(sizes)
    firsts, ends = offsets[:-1], offsets[1:]
    is_inner = numpy.ones(offsets[-1], bool)
    is_inner[firsts] = is_inner[ends - 1] = False
    ids, targets = numpy.empty(len(is_inner), I64), numpy.full(len(is_inner), n_rows)
    ids[firsts], ids[ends - 1] = pieces.markers
    ids[is_inner], targets[is_inner] = pieces.ids, numpy.arange(n_rows)

    # A span starts at every stride, even where the one before has reached the doc's end.
    n_spans = -(-sizes // stride)
    starts = firsts.repeat(n_spans) + stride * ranges(numpy.zeros_like(n_spans), n_spans)
    lengths = numpy.minimum(ends.repeat(n_spans) - starts, window)
    members = ranges(starts, lengths)
    shares = (1 / numpy.bincount(members)[members]).astype(F32)
    return Spans(lengths, ids[members], None, targets[members], shares, n_rows)
