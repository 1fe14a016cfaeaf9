"""An example's gold tree, in the form that golds.py describes. It alone needs spaCy's code for trees."""

from typing import Any, NamedTuple

import numpy
from spacy import attrs
from spacy.tokens import Doc
from spacy.training import Example

from ....ops.support.checks import I64
from ....upstream.spacy_internals import aligned_sentence_starts, projectivize
from ...training.alignment import frozen
from ...training.example_cache import Arrays
from . import golds
from .golds import has_same_tokens

# The other columns of `ArcEager::Gold`.
HEAD, CANNOT_START, MUST_START, NEXT_PRESET_START = range(3, 7)


class Parse(NamedTuple):
    """Each has an entry for each predicted token, which is None where nothing is known."""

    heads: list[int | None]
    labels: list[str | None]
    sentence_starts: list[bool | None]


def parse_of(reference: Doc) -> Parse:
    """The tree is made projective. A token with no label is its own head, and is never lifted."""
    offsets, label_ids, marks = reference.to_array([attrs.HEAD, attrs.DEP, attrs.SENT_START]).T
    names = {label: reference.vocab.strings[label] for label in set(label_ids.tolist())}
    heads = numpy.arange(len(reference)) + offsets.astype(I64) * (label_ids != 0)
    heads, labels = projectivize(heads.tolist(), [names[label] for label in label_ids.tolist()])
    if not reference.has_annotation("SENT_START"):
        return Parse(heads, labels, [None] * len(reference))
    return Parse(heads, labels, [True, *(marks[1:] == 1).tolist()])


def _aligned_parse(example: Example) -> Parse:
    if has_same_tokens(example):
        return parse_of(example.reference)
    example = frozen(example)
    heads: Any
    labels: Any
    heads, labels = example.get_aligned_parse(projectivize=True)
    return Parse(heads, labels, aligned_sentence_starts(example))


def gold_arcs(example: Example) -> Arrays:
    heads, labels, starts = _aligned_parse(example)
    # spaCy keeps the labels of lifted arcs in the vocabulary, which is saved.
    strings: Any = example.predicted.vocab.strings
    hashes = {label: strings.add(label or "", allow_transient=False) for label in dict.fromkeys(labels)}
    numbers = numpy.array([0, *(0 if head is None else head + 1 for head in heads)])
    children = numpy.flatnonzero((numbers != 0) & (numbers != numpy.arange(len(numbers))))
    gold = golds.gold_rows([hashes[label] for label in labels], numbers[children], NEXT_PRESET_START + 1)
    gold[:, HEAD] = numbers
    gold[1:, CANNOT_START] = [start is False for start in starts]
    gold[1:, MUST_START] = [start is True for start in starts]
    return gold, children[numbers[children].argsort(kind="stable")]
