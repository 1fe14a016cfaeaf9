"""Attachment scores, as `Scorer.score_deps` gives them with the parser's settings."""

import numpy
from spacy.attrs import DEP, HEAD

from .claims import Claims, Scores, count, count_by_kind, report_by_kind, total_of
from .comparison import Comparison, Side

_PUNCTUATION = "p", "punct"


def score_dependencies(comparison: Comparison) -> Scores:
    predicted, gold, partners = comparison.predicted, comparison.gold, comparison.partners
    numbers: dict[str, int] = {}
    labels, gold_labels = _number_labels(predicted, numbers), _number_labels(gold, numbers)
    is_scored = numpy.array([label not in _PUNCTUATION for label in numbers])

    is_unknown = gold.column(DEP) == 0
    gold_tokens = numpy.flatnonzero(~is_unknown & is_scored[gold_labels])
    gold_arcs = gold_tokens * len(gold) + _heads_of(gold)[gold_tokens]

    is_excused = (partners >= 0) & _excuses_predictions(gold, is_unknown)[partners]
    is_counted = ~predicted.is_space & is_scored[labels] & ~is_excused
    head_partners = partners[_heads_of(predicted)]
    has_both_ends = (partners >= 0) & (head_partners >= 0)
    tokens = numpy.flatnonzero(is_counted & has_both_ends)
    arcs = partners[tokens] * len(gold) + head_partners[tokens]

    by_label = count_by_kind(
        Claims(arcs, labels[tokens], predicted.doc_of[tokens]),
        Claims(gold_arcs, gold_labels[gold_tokens], gold.doc_of[gold_tokens]),
        list(numbers),
    )
    unlabelled, labelled = count(arcs, gold_arcs), total_of(by_label)
    # An arc with an end that does not align is wrong, but is held against no label.
    n_unaligned = int((is_counted & ~has_both_ends).sum())
    unlabelled.fp += n_unaligned
    labelled.fp += n_unaligned
    return {
        "dep_uas": unlabelled.fscore if len(unlabelled) else None,
        "dep_las": labelled.fscore if len(unlabelled) else None,
        **report_by_kind("dep_las_per_type", by_label, unlabelled),
    }


def _number_labels(side: Side, numbers: dict[str, int]) -> numpy.ndarray:
    """Each token's label, whatever its case, as a value of `numbers`, to which new labels are added."""
    keys, places = numpy.unique(side.column(DEP), return_inverse=True)
    labels = [side.strings[key].lower() for key in keys.tolist()]
    return numpy.array([numbers.setdefault(label, len(numbers)) for label in labels])[places]


def _heads_of(side: Side) -> numpy.ndarray:
    """A token without a label is its own head."""
    return numpy.arange(len(side)) + numpy.where(side.column(DEP) != 0, side.integers(HEAD), 0)


def _excuses_predictions(gold: Side, is_unknown: numpy.ndarray) -> numpy.ndarray:
    """Whether predictions for each gold token go uncounted.

    spaCy keeps the places of unknown labels from one doc to the next. So an unknown label of a doc's third
    token also excuses the third token of every later doc, and the same scores take the same rule.
    """
    places = numpy.arange(len(gold)) - gold.doc_starts[gold.doc_of]
    first_doc_unknown_at = numpy.full(places.max() + 1, len(gold.docs))
    numpy.minimum.at(first_doc_unknown_at, places[is_unknown], gold.doc_of[is_unknown])
    return first_doc_unknown_at[places] <= gold.doc_of
