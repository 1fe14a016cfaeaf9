"""Scores the candidates of many entities together."""

from collections.abc import Sequence
from typing import Any

import numpy
from spacy.kb import Candidate
from spacy.pipeline import EntityLinker

from ....arrays import lengths_of, offsets_of
from ....ops.support.checks import F64
from ...host_ops import HOST_OPS

# A knowledge base may give thousands of candidates for a name, each with a copy of its vector. Scoring this
# many at once already takes far longer than setting out does.
_MOST_WAITING = 4096


class Links:
    """The id that each entity of a batch gets, in their order."""

    def __init__(self, linker: EntityLinker, encodings: numpy.ndarray | None) -> None:
        """`encodings` has a row for each entity, or is None if contexts do not count."""
        self._linker, self._encodings = linker, encodings
        self._ids: list[str] = []
        # The candidates that are yet to be scored, by the number of their entity.
        self._waiting: dict[int, Sequence[Candidate]] = {}
        self._n_waiting = 0

    def add(self, kb_id: str) -> None:
        self._ids.append(kb_id)

    def add_best_of(self, candidates: Sequence[Candidate]) -> None:
        self._waiting[len(self._ids)] = candidates
        self._ids.append(EntityLinker.NIL)
        self._n_waiting += len(candidates)
        if self._n_waiting >= _MOST_WAITING:
            self._choose()

    def finish(self) -> list[str]:
        if self._waiting:
            self._choose()
        return self._ids

    def _choose(self) -> None:
        entities, groups = list(self._waiting), list(self._waiting.values())
        candidates, counts = [each for group in groups for each in group], lengths_of(groups)
        self._waiting, self._n_waiting = {}, 0
        scores, starts = self._scores(candidates, numpy.repeat(entities, counts)), offsets_of(counts)[:-1]
        tops, threshold = numpy.maximum.reduceat(scores, starts), self._linker.threshold
        # As with argmax, the first NaN wins, or else the first of the highest scores.
        winners = numpy.flatnonzero((scores == tops.repeat(counts)) | numpy.isnan(scores))
        best = winners[winners.searchsorted(starts)]
        for entity, place, top in zip(entities, best.tolist(), tops.tolist(), strict=True):
            if threshold is None or top >= threshold:
                self._ids[entity] = candidates[place].entity_

    def _scores(self, candidates: Sequence[Candidate], entities: numpy.ndarray) -> numpy.ndarray:
        priors = numpy.zeros(len(candidates))
        if self._linker.incl_prior:
            priors[:] = [float(each.prior_prob) for each in candidates]
        if self._encodings is None:
            return priors
        vectors, encodings = self._vectors_of(candidates), self._encodings[entities]
        if vectors.shape != encodings.shape:
            raise ValueError(
                f"the candidates' vectors have shape {vectors.shape[1:]}, "
                f"but the linker's model gives vectors of shape {encodings.shape[1:]}"
            )
        norms = numpy.linalg.norm(encodings, axis=1) * numpy.linalg.norm(vectors, axis=1)
        # A vector of zeros scores NaN, and on a card spaCy gives no warning of that.
        with numpy.errstate(invalid="ignore", divide="ignore"):
            similarities = (vectors * encodings).sum(axis=1) / norms
            return priors + similarities - priors * similarities

    def _vectors_of(self, candidates: Sequence[Candidate]) -> numpy.ndarray:
        vectors: Any = [each.entity_vector for each in candidates]
        xp = self._linker.model.ops.xp
        if xp is not numpy and any(isinstance(each, xp.ndarray) for each in vectors):
            vectors = HOST_OPS.asarray(xp.stack(list(map(xp.asarray, vectors))))
        return numpy.asarray(vectors, F64)
