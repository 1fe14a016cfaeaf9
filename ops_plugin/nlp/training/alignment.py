"""An example's gold values for each predicted token, as `Example.get_aligned` gives them, but in bulk."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy
from spacy.attrs import IS_SPACE, LENGTH, ORTH
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example

from ...ops.support.checks import I64
from ...upstream.spacy_internals import has_own_alignment
from ..tokens.columns import Attribute

_SPELLING: list[Attribute] = [ORTH, LENGTH, IS_SPACE]
# The columns of a spelling.
_WORD, _LENGTH, _IS_SPACE = range(3)

Entities = tuple[list[Span], list[str | None]]


class _Overlaps(NamedTuple):
    """The predicted tokens that lie over gold ones, and the first and the last gold token under each."""

    tokens: numpy.ndarray
    first: numpy.ndarray
    last: numpy.ndarray


def aligned(example: Example, attributes: Sequence[Attribute]) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The values, (tokens, attributes), and whether each is known."""
    if type(example) not in (Example, FrozenExample):
        return _aligned_by_spacy(example, attributes, type(example))
    predicted = example.predicted.to_array(_SPELLING)
    reference = example.reference.to_array([*_SPELLING, *attributes])
    gold = reference[:, len(_SPELLING) :]
    if numpy.array_equal(predicted[:, _WORD], reference[:, _WORD]):
        return gold, numpy.ones(gold.shape, bool)
    overlaps = _find_overlaps(example, predicted, reference)
    if overlaps is None:
        return _aligned_by_spacy(example, attributes, Example)
    shape = len(predicted), len(attributes)
    values, known = numpy.zeros(shape, gold.dtype), numpy.zeros(shape, bool)
    values[overlaps.tokens], known[overlaps.tokens] = gold[overlaps.first], _are_unanimous(gold, overlaps)
    return values, known


def gold_under_tokens(
    example: Example, predicted: numpy.ndarray, reference: numpy.ndarray
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """How many gold tokens lie under each predicted one, and those tokens end to end, as in `alignment.x2y`.

    Takes the two docs' spellings, which have a row for each token: its word, length and whether it is space.
    """
    n_tokens = len(predicted)
    if predicted[:, _WORD].tobytes() == reference[:, _WORD].tobytes():
        return numpy.ones(n_tokens, I64), numpy.arange(n_tokens)
    overlaps = _find_overlaps(example, predicted, reference)
    if overlaps is None:
        x2y = example.alignment.x2y
        # spaCy adds an empty entry if the last token ends in whitespace that the gold doc lacks.
        return x2y.lengths[:n_tokens], x2y.data
    counts, run_lengths = numpy.zeros(n_tokens, I64), overlaps.last - overlaps.first + 1
    counts[overlaps.tokens] = run_lengths
    run_ends = run_lengths.cumsum()
    return counts, numpy.arange(run_ends[-1]) + numpy.repeat(overlaps.last + 1 - run_ends, run_lengths)


def _are_unanimous(gold: numpy.ndarray, overlaps: _Overlaps) -> numpy.ndarray:
    """A token that covers several gold ones has a value only if they agree."""
    changes_so_far = numpy.zeros(gold.shape, I64)
    numpy.cumsum(gold[1:] != gold[:-1], axis=0, out=changes_so_far[1:])
    return changes_so_far[overlaps.first] == changes_so_far[overlaps.last]


def _aligned_by_spacy(
    example: Example, attributes: Sequence[Attribute], cls: type[Example]
) -> tuple[numpy.ndarray, numpy.ndarray]:
    columns = [cls.get_aligned(example, attribute) for attribute in attributes]
    values = numpy.array([[(value or 0) % 2**64 for value in column] for column in columns], "uint64")
    return values.T, numpy.array([[value is not None for value in column] for column in columns], bool).T


def _find_overlaps(example: Example, predicted: numpy.ndarray, reference: numpy.ndarray) -> _Overlaps | None:
    """Takes the two docs' spellings. Gives None unless their tokens spell the same text."""
    # Whitespace that only the tokenizer kept belongs to no gold token.
    keeps_spaces = reference[:, _IS_SPACE].any()
    tokens = numpy.arange(len(predicted)) if keeps_spaces else numpy.flatnonzero(predicted[:, _IS_SPACE] == 0)
    if len(tokens) < len(predicted) and not _differ_only_in_spaces(example, predicted, reference):
        return None
    predicted = predicted[tokens]
    if not len(predicted) or not len(reference):
        return None
    ends, gold_ends = predicted[:, _LENGTH].cumsum(), reference[:, _LENGTH].cumsum()
    if ends[-1] != gold_ends[-1]:
        return None
    first, last = gold_ends.searchsorted(ends - predicted[:, _LENGTH], "right"), gold_ends.searchsorted(ends)
    # Most tokens are the same word in the same place, so only the rest have to be spelled out.
    is_shared = (predicted[:, _WORD] == reference[last, _WORD]) & (ends == gold_ends[last])
    is_gold_shared = numpy.zeros(len(reference), bool)
    is_gold_shared[last[is_shared]] = True
    rest = _spell(example.predicted, predicted[~is_shared])
    return (
        _Overlaps(tokens, first, last)
        if rest == _spell(example.reference, reference[~is_gold_shared])
        else None
    )


def _differ_only_in_spaces(example: Example, predicted: numpy.ndarray, reference: numpy.ndarray) -> bool:
    """Whether the gold words are the predicted ones without any whitespace.

    spaCy would align a token of whitespace with whitespace inside a gold token. It also lowers the texts
    first, and a Greek sigma's lower case depends on whether whitespace follows.
    """
    letters = "".join(_spell(example.predicted, predicted).lower().split())
    return letters == _spell(example.reference, reference).lower()


def _spell(doc: Doc, spelling: numpy.ndarray) -> str:
    strings = doc.vocab.strings
    return "".join([strings[word] for word in spelling[:, _WORD].tolist()])


class FrozenExample(Example):
    """An example whose docs will not change, so that it can align them in bulk and remember the results."""

    @cached_property
    def alignment(self) -> Alignment:  # type: ignore[override]
        overlaps = _find_overlaps(
            self, self.predicted.to_array(_SPELLING), self.reference.to_array(_SPELLING)
        )
        if overlaps is None:
            return super().alignment
        tokens, first, last = overlaps
        gold_under: list[Any] = [()] * len(self)
        numbers, gold_numbers = tokens.tolist(), numpy.arange(len(self.reference))
        for token, start, stop in zip(numbers, first.tolist(), last.tolist(), strict=True):
            gold_under[token] = range(start, stop + 1)
        starts = last.searchsorted(gold_numbers).tolist()
        stops = first.searchsorted(gold_numbers, "right").tolist()
        tokens_over = [numbers[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return Alignment.from_indices(gold_under, tokens_over)

    def get_aligned(self, field: Attribute, as_string: bool = False) -> list[Any]:
        if as_string:
            return super().get_aligned(field, as_string)
        values, known = aligned(self, [field])
        found = values[:, 0].astype(object)
        found[~known[:, 0]] = None
        return found.tolist()

    def get_aligned_ents_and_ner(self) -> Entities:  # type: ignore[override]
        return self._entities

    @cached_property
    def _entities(self) -> Entities:
        return super().get_aligned_ents_and_ner()  # type: ignore[return-value]


def frozen(example: Example) -> Example:
    """Subclasses stay as they are, and so do examples that have an alignment, which may be the user's own."""
    is_plain = type(example) is Example and not has_own_alignment(example)
    return FrozenExample(example.predicted, example.reference) if is_plain else example
