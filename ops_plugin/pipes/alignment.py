"""An example's gold values for each predicted token, as `Example.get_aligned` gives them, but in bulk."""

from collections.abc import Sequence
from typing import Any

import numpy
from spacy.attrs import IS_SPACE, LENGTH, ORTH
from spacy.training import Example

from ..ops.checks import I64


def aligned(example: Example, attributes: Sequence[Any]) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The values, (tokens, attributes), and whether each is known."""
    ours = example.predicted.to_array([ORTH, LENGTH, IS_SPACE])
    theirs = example.reference.to_array([ORTH, LENGTH, IS_SPACE, *attributes])
    gold = theirs[:, 3:]
    if len(ours) == len(theirs) and numpy.array_equal(ours[:, 0], theirs[:, 0]):
        return gold, numpy.ones(gold.shape, bool)
    values, known = (
        numpy.zeros((len(ours), len(attributes)), gold.dtype),
        numpy.zeros((len(ours), len(attributes)), bool),
    )
    # Whitespace that only the tokenizer kept belongs to no gold token.
    kept = slice(None) if theirs[:, 2].any() else ours[:, 2] == 0
    overlaps = _overlaps(example, ours[kept], theirs)
    if overlaps:
        first, last = overlaps
        # A token that covers several gold ones has a value only if they agree.
        runs = numpy.zeros(gold.shape, I64)
        numpy.cumsum(gold[1:] != gold[:-1], axis=0, out=runs[1:])
        values[kept], known[kept] = gold[first], runs[first] == runs[last]
        return values, known
    for column, attribute in enumerate(attributes):
        found = example.get_aligned(attribute)
        values[:, column], known[:, column] = (
            [value or 0 for value in found],
            [value is not None for value in found],
        )
    return values, known


def _overlaps(
    example: Example, ours: numpy.ndarray, theirs: numpy.ndarray
) -> tuple[numpy.ndarray, ...] | None:
    """The first and last gold token under each of ours. None unless both spell the very same text."""
    if not len(ours) or not len(theirs):
        return None
    our_ends, their_ends = ours[:, 1].cumsum(), theirs[:, 1].cumsum()
    if our_ends[-1] != their_ends[-1]:
        return None
    first, last = their_ends.searchsorted(our_ends - ours[:, 1], "right"), their_ends.searchsorted(our_ends)
    same = (ours[:, 0] == theirs[last, 0]) & (our_ends == their_ends[last])
    unmatched = numpy.ones(len(theirs), bool)
    unmatched[last[same]] = False
    our_text = "".join(map(example.predicted.vocab.strings.__getitem__, ours[~same, 0].tolist()))
    their_text = "".join(map(example.reference.vocab.strings.__getitem__, theirs[unmatched, 0].tolist()))
    return (first, last) if our_text == their_text else None
