"""The scores of tokenization and of tokens' attributes, features and arcs, as `Scorer` gives them."""

import numpy
from spacy.attrs import DEP, HEAD, IDS, IDX, LENGTH, MORPH
from spacy.morphology import Morphology
from spacy.scorer import PRFScore

from ....ops.support.checks import I64
from .claims import (
    Claims,
    Scores,
    count,
    count_by_kind,
    number_together,
    report_by_kind,
    report_overall,
    total_of,
)
from .comparison import Comparison, Side

_PUNCTUATION = "p", "punct"


def score_tokenization(comparison: Comparison) -> Scores:
    sides = predicted, gold = comparison.predicted, comparison.gold
    has_spaces = numpy.array([not doc.has_unknown_spaces for doc in gold.docs])
    words, gold_words = (has_spaces[side.doc_of] & ~side.is_space for side in sides)
    if not words.any():
        return {"token_acc": None, **report_overall("token", PRFScore())}
    n_offsets, n_lengths = (max(int(side.column(each).max()) for side in sides) + 1 for each in (IDX, LENGTH))

    def extents(side: Side) -> numpy.ndarray:
        return (side.doc_of * n_offsets + side.integers(IDX)) * n_lengths + side.integers(LENGTH)

    has_partner = comparison.partners[words] >= 0
    accuracy = PRFScore(tp=int(has_partner.sum()), fp=int((~has_partner).sum())).precision
    counts = count(extents(predicted)[words], extents(gold)[gold_words])
    return {"token_acc": accuracy, **report_overall("token", counts)}


def score_attribute(comparison: Comparison, name: str) -> Scores:
    """A gold value of 0 is unknown, and no prediction for that token counts."""
    attribute = IDS[name.upper()]
    gold_column = comparison.gold.column(attribute)
    values, predicted, gold = number_together(comparison.predicted.column(attribute), gold_column)
    words = comparison.words_with_partners()
    words = words[gold_column[comparison.partners[words]] != 0]
    known = numpy.flatnonzero(gold_column)
    counts = count(
        comparison.partners[words] * len(values) + predicted[words], known * len(values) + gold[known]
    )
    return {f"{name}_acc": counts.fscore if len(counts) else None}


class _FeatureTable:
    """Numbers the features of some analyses, such as "Case=Nom", and their fields, such as "Case"."""

    def __init__(self, analyses: list[str]) -> None:
        features: dict[str, int] = {}
        rows = [[features.setdefault(each, len(features)) for each in _split(text)] for text in analyses]
        # Each analysis has a row with its features, and then -1.
        self._features = numpy.full((len(rows), max(map(len, rows), default=0)), -1)
        for padded, row in zip(self._features, rows, strict=True):
            padded[: len(row)] = row
        fields = [feature.partition(Morphology.FIELD_SEP)[0] for feature in features]
        self.fields = list(dict.fromkeys(fields))
        self._field_of = numpy.array([self.fields.index(field) for field in fields], I64)

    def claims(self, analyses: numpy.ndarray, gold_tokens: numpy.ndarray, doc_of: numpy.ndarray) -> Claims:
        """One for each feature of the analysis that is given for each of these tokens."""
        rows = self._features[analyses]
        tokens, features = gold_tokens[numpy.nonzero(rows >= 0)[0]], rows[rows >= 0]
        return Claims(tokens * len(self._field_of) + features, self._field_of[features], doc_of[tokens])


def _split(analysis: str) -> list[str]:
    return [] if analysis in ("", Morphology.EMPTY_MORPH) else analysis.split(Morphology.FEATURE_SEP)


def score_features(comparison: Comparison) -> Scores:
    """No prediction counts for a gold token that has no features."""
    gold, partners = comparison.gold, comparison.partners
    gold_keys = gold.column(MORPH)
    has_features = (gold_keys != 0) & (gold_keys != numpy.uint64(gold.strings[Morphology.EMPTY_MORPH]))
    words = comparison.words_with_partners()
    words = words[has_features[partners[words]]]
    keys, analyses, gold_analyses = number_together(comparison.predicted.column(MORPH)[words], gold_keys)
    table = _FeatureTable([gold.strings[key] for key in keys.tolist()])
    by_field = count_by_kind(
        table.claims(analyses, partners[words], gold.doc_of),
        table.claims(gold_analyses, numpy.arange(len(gold)), gold.doc_of),
        table.fields,
    )
    overall = total_of(by_field)
    return report_overall("morph_micro", overall) | report_by_kind("morph_per_feat", by_field, overall)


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
