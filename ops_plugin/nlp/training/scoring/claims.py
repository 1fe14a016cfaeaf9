"""Counts right, wrong and missed claims, and turns the counts into scores with spaCy's own arithmetic.

A claim, such as "gold token 7 has the tag NN", is packed into one integer. Making it twice counts once.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy
from spacy.scorer import PRFScore

Scores = dict[str, float | dict[str, dict[str, float]] | None]


class Claims(NamedTuple):
    """One side's claims in the order of its tokens. Each kind, such as a label, is counted apart."""

    values: numpy.ndarray
    kinds: numpy.ndarray
    docs: numpy.ndarray


def number_together(predicted: numpy.ndarray, gold: numpy.ndarray) -> tuple[numpy.ndarray, ...]:
    """The distinct values of both arrays, and each array as places among those."""
    distinct, numbers = numpy.unique(numpy.concatenate([predicted, gold]), return_inverse=True)
    return distinct, numbers[: len(predicted)], numbers[len(predicted) :]


def count(predicted: numpy.ndarray, gold: numpy.ndarray) -> PRFScore:
    n_predicted, n_gold = _n_distinct(predicted), _n_distinct(gold)
    n_right = n_predicted + n_gold - _n_distinct(numpy.concatenate([predicted, gold]))
    return PRFScore(tp=n_right, fp=n_predicted - n_right, fn=n_gold - n_right)


def _n_distinct(values: numpy.ndarray) -> int:
    # Claims come nearly in order, which the stable sort exploits and `numpy.unique` does not.
    ordered = numpy.sort(values, kind="stable")
    return len(values) - int(numpy.count_nonzero(ordered[1:] == ordered[:-1]))


def count_by_kind(predicted: Claims, gold: Claims, names: Sequence[str]) -> dict[str, PRFScore]:
    """The kinds come in the order in which spaCy meets them: doc by doc, and each doc's gold claims first."""
    by_doc = numpy.argsort(numpy.concatenate([gold.docs, predicted.docs]), kind="stable")
    kinds = dict.fromkeys(numpy.concatenate([gold.kinds, predicted.kinds])[by_doc].tolist())
    return {
        names[kind]: count(predicted.values[predicted.kinds == kind], gold.values[gold.kinds == kind])
        for kind in kinds
    }


def total_of(by_kind: Mapping[str, PRFScore]) -> PRFScore:
    return sum(by_kind.values(), PRFScore())


def report_overall(prefix: str, counts: PRFScore) -> Scores:
    """Where there was nothing to count, the scores are None."""
    return {f"{prefix}_{name}": score if len(counts) else None for name, score in counts.to_dict().items()}


def report_by_kind(key: str, by_kind: Mapping[str, PRFScore], overall: PRFScore) -> Scores:
    return {key: {kind: counts.to_dict() for kind, counts in by_kind.items()} if len(overall) else None}
