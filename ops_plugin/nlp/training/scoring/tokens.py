"""The scores of tokenization and of single attributes, as `score_tokenization` and `score_token_attr`."""

import numpy
from spacy.attrs import IDS, IDX, LENGTH
from spacy.scorer import PRFScore

from .claims import Scores, count, number_together, report_overall
from .comparison import Comparison, Side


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
