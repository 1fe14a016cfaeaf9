"""An example's gold values for each predicted token, as `Example.get_aligned` gives them, but in bulk."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy
from spacy.attrs import IS_SPACE, LENGTH, ORTH
from spacy.training import Alignment, Example

from ...ops.support.checks import I64

_SPELLING: list[Any] = [ORTH, LENGTH, IS_SPACE]


def aligned(example: Example, attributes: Sequence[Any]) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The values, (tokens, attributes), and whether each is known."""
    ours = example.predicted.to_array(_SPELLING)
    theirs = example.reference.to_array([*_SPELLING, *attributes])
    gold = theirs[:, 3:]
    if len(ours) == len(theirs) and numpy.array_equal(ours[:, 0], theirs[:, 0]):
        return gold, numpy.ones(gold.shape, bool)
    values, known = (
        numpy.zeros((len(ours), len(attributes)), gold.dtype),
        numpy.zeros((len(ours), len(attributes)), bool),
    )
    if overlaps := _overlaps(example, ours, theirs):
        kept, first, last = overlaps
        # A token that covers several gold ones has a value only if they agree.
        runs = numpy.zeros(gold.shape, I64)
        numpy.cumsum(gold[1:] != gold[:-1], axis=0, out=runs[1:])
        values[kept], known[kept] = gold[first], runs[first] == runs[last]
        return values, known
    for column, attribute in enumerate(attributes):
        found = Example.get_aligned(example, attribute)
        values[:, column], known[:, column] = (
            [value or 0 for value in found],
            [value is not None for value in found],
        )
    return values, known


def _overlaps(
    example: Example, ours: numpy.ndarray, theirs: numpy.ndarray
) -> tuple[numpy.ndarray, ...] | None:
    """Our tokens that have gold ones, and the first and last under each. None unless the texts are equal."""
    # Whitespace that only the tokenizer kept belongs to no gold token.
    kept = numpy.arange(len(ours)) if theirs[:, 2].any() else numpy.flatnonzero(ours[:, 2] == 0)
    ours = ours[kept]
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
    return (kept, first, last) if our_text == their_text else None


class FrozenExample(Example):
    """An example whose docs will not change, so that it can align them in bulk and remember the results."""

    @cached_property
    def alignment(self) -> Alignment:  # type: ignore[override]
        overlaps = _overlaps(self, self.predicted.to_array(_SPELLING), self.reference.to_array(_SPELLING))
        if not overlaps:
            return super().alignment
        kept, first, last = overlaps
        ahead: list[Any] = [()] * len(self)
        ours, theirs = kept.tolist(), numpy.arange(len(self.reference))
        for token, start, stop in zip(ours, first.tolist(), last.tolist(), strict=True):
            ahead[token] = range(start, stop + 1)
        starts, stops = last.searchsorted(theirs).tolist(), first.searchsorted(theirs, "right").tolist()
        return Alignment.from_indices(ahead, [ours[a:b] for a, b in zip(starts, stops, strict=True)])

    def get_aligned(self, field: Any, as_string: bool = False) -> list[Any]:
        if as_string:
            return super().get_aligned(field, as_string)
        values, known = aligned(self, [field])
        found = values[:, 0].astype(object)
        found[~known[:, 0]] = None
        return found.tolist()

    def get_aligned_parse(self, projectivize: bool = True) -> Any:
        return self._projective_parse if projectivize else super().get_aligned_parse(projectivize)

    def get_aligned_ents_and_ner(self) -> Any:
        return self._entities

    @cached_property
    def _projective_parse(self) -> Any:
        return super().get_aligned_parse(True)

    @cached_property
    def _entities(self) -> Any:
        return super().get_aligned_ents_and_ner()


def frozen(example: Any) -> Any:
    """Subclasses stay as they are, and so do examples that have an alignment, which may be the user's own."""
    is_plain = type(example) is Example and example._cached_alignment is None  # type: ignore[attr-defined]
    return FrozenExample(example.predicted, example.reference) if is_plain else example
