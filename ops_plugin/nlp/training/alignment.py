"""An example's gold values for each predicted token, as `Example.get_aligned` gives them, but in bulk."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy
from spacy.attrs import IS_SPACE, LENGTH, ORTH, SPACY
from spacy.tokens import Doc, Span
from spacy.training import Alignment, Example

from ...arrays import lengths_of, offsets_of
from ...ops.support.checks import I64
from ..tokens.columns import Attribute
from ..tokens.examples import ExampleBatch, is_plain

_SPELLING: list[Attribute] = [ORTH, LENGTH, IS_SPACE]
# The columns of a spelling.
_WORD, _LENGTH, _IS_SPACE = range(3)

Entities = tuple[list[Span], list[str | None]]


class _Overlaps(NamedTuple):
    """The predicted tokens that lie over gold ones, and the first and the last gold token under each."""

    tokens: numpy.ndarray
    first: numpy.ndarray
    last: numpy.ndarray


class _Words(NamedTuple):
    ids: numpy.ndarray
    # Where each word starts among the letters of them all, and where the last one ends.
    offsets: numpy.ndarray


class GoldSpans(NamedTuple):
    """For each span: its example's place, its start and stop among the predicted tokens, and its label."""

    owners: numpy.ndarray
    bounds: numpy.ndarray
    labels: numpy.ndarray


def aligned(example: Example, attributes: Sequence[Attribute]) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The values, (tokens, attributes), and whether each is known."""
    if not (is_plain(example) or type(example) is FrozenExample):
        return _aligned_by_spacy(example, attributes, type(example))
    predicted = example.predicted.to_array(_SPELLING)
    reference = example.reference.to_array([*_SPELLING, *attributes])
    gold = reference[:, len(_SPELLING) :]
    if numpy.array_equal(predicted[:, _WORD], reference[:, _WORD]):
        return gold, numpy.ones(gold.shape, bool)
    overlaps = _find_overlaps(example, predicted, reference)
    if overlaps is None:
        return _aligned_by_spacy(example, attributes, Example)
    return _gold_over(overlaps, gold, len(predicted))


def aligned_at_once(
    examples: ExampleBatch, attributes: Sequence[Attribute]
) -> tuple[numpy.ndarray, numpy.ndarray] | None:
    """What `aligned` gives, end to end. None unless each example's docs spell the same text."""
    overlaps = _overlaps_of_batch(examples)
    return overlaps and _gold_over(overlaps, examples.reference.rows(attributes), examples.predicted.n_tokens)


def aligned_spans_at_once(examples: ExampleBatch, key: str) -> GoldSpans | None:
    """As `get_aligned_spans_y2x` gives them, with overlaps. None unless each example's docs have one text."""
    predicted, reference = examples.predicted, examples.reference
    if not _overlaps_of_batch(examples):
        return None
    letters, gold_letters = offsets_of(predicted.column(LENGTH)), offsets_of(reference.column(LENGTH))
    spaces, gold_spaces = (
        letters[1:][predicted.column(SPACY) > 0],
        gold_letters[1:][reference.column(SPACY) > 0],
    )
    if not numpy.array_equal(spaces, gold_spaces):
        return None
    groups = [example.reference.spans.get(key, ()) for example in examples]
    spans = [span for group in groups for span in group]
    owners = numpy.arange(len(groups)).repeat(lengths_of(groups))
    gold_bounds = numpy.array([(span.start, span.end) for span in spans], I64).reshape(-1, 2)
    wanted = gold_letters[gold_bounds + reference.offsets[owners, None]]
    starts, stops = letters.searchsorted(wanted[:, 0], "right") - 1, letters.searchsorted(wanted[:, 1])
    bounds = numpy.column_stack([starts, stops])
    is_kept, is_wider = wanted[:, 0] < wanted[:, 1], (letters[bounds] != wanted).any(axis=1)
    bounds -= predicted.offsets[owners, None]
    # spaCy keeps a span that cuts through a token if all that the token adds is whitespace.
    for i in numpy.flatnonzero(is_kept & is_wider).tolist():
        start, stop = bounds[i].tolist()
        is_kept[i] = _bare_text(examples[owners[i]].predicted[start:stop]) == _bare_text(spans[i])
    labels = numpy.array([span.label for span in spans], "uint64")
    return GoldSpans(owners[is_kept], bounds[is_kept], labels[is_kept])


def _bare_text(span: Span) -> str:
    return span.text.lower().strip().replace(" ", "")


def _overlaps_of_batch(examples: ExampleBatch) -> _Overlaps | None:
    """Takes each side's docs as one doc. That is sound if they end at the same letters."""
    predicted, reference = examples.predicted, examples.reference
    if not all(map(is_plain, examples)) or len(predicted.vocabs) != 1 or len(reference.vocabs) != 1:
        return None
    words, gold_words = predicted.column(ORTH), reference.column(ORTH)
    tokens = numpy.arange(len(words))
    if predicted.bounds == reference.bounds and words.tobytes() == gold_words.tobytes():
        return _Overlaps(tokens, tokens, tokens)
    letters, gold_letters = offsets_of(predicted.column(LENGTH)), offsets_of(reference.column(LENGTH))
    if letters[predicted.bounds].tolist() != gold_letters[reference.bounds].tolist():
        return None
    return _overlaps_of_words(examples[0], tokens, _Words(words, letters), _Words(gold_words, gold_letters))


def _gold_over(
    overlaps: _Overlaps, gold: numpy.ndarray, n_tokens: int
) -> tuple[numpy.ndarray, numpy.ndarray]:
    shape = n_tokens, gold.shape[1]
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
    words, gold = (
        _Words(rows[:, _WORD], offsets_of(rows[:, _LENGTH])) for rows in (predicted[tokens], reference)
    )
    return _overlaps_of_words(example, tokens, words, gold)


def _overlaps_of_words(
    example: Example, tokens: numpy.ndarray, words: _Words, gold: _Words
) -> _Overlaps | None:
    """`tokens` has the number of each of the `words`. The example gives only the two vocabularies."""
    ends, gold_ends = words.offsets[1:], gold.offsets[1:]
    if not len(ends) or not len(gold_ends) or ends[-1] != gold_ends[-1]:
        return None
    first, last = gold_ends.searchsorted(words.offsets[:-1], "right"), gold_ends.searchsorted(ends)
    # Most tokens are the same word in the same place, so only the rest have to be spelled out.
    is_shared = (words.ids == gold.ids[last]) & (ends == gold_ends[last])
    is_gold_shared = numpy.zeros(len(gold_ends), bool)
    is_gold_shared[last[is_shared]] = True
    rest = _spell(example.predicted, words.ids[~is_shared])
    is_same_text = rest == _spell(example.reference, gold.ids[~is_gold_shared])
    return _Overlaps(tokens, first, last) if is_same_text else None


def _differ_only_in_spaces(example: Example, predicted: numpy.ndarray, reference: numpy.ndarray) -> bool:
    """Whether the gold words are the predicted ones without any whitespace.

    spaCy would align a token of whitespace with whitespace inside a gold token. It also lowers the texts
    first, and a Greek sigma's lower case depends on whether whitespace follows.
    """
    letters = "".join(_spell(example.predicted, predicted[:, _WORD]).lower().split())
    return letters == _spell(example.reference, reference[:, _WORD]).lower()


def _spell(doc: Doc, words: numpy.ndarray) -> str:
    strings = doc.vocab.strings
    return "".join([strings[word] for word in words.tolist()])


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
    return FrozenExample(example.predicted, example.reference) if is_plain(example) else example
