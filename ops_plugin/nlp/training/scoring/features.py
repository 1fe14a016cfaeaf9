"""The scores of each morphological feature, as `Scorer.score_token_attr_per_feat`."""

import numpy
from spacy.attrs import MORPH
from spacy.morphology import Morphology

from ....ops.support.checks import I64
from .claims import Claims, Scores, count_by_kind, number_together, report_by_kind, report_overall, total_of
from .comparison import Comparison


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
