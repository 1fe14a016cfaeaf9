"""What the fast components with a model share."""

from functools import cached_property
from typing import Any

import numpy

from ...fusion.exchange import export
from ...fusion.planner import plan_for
from ...fusion.record import on_card_of
from ...upstream.spacy_internals import Component
from ..host_ops import HOST_OPS
from ..runner.bases import ModelStage
from ..tokens.columns import Tokens
from ..training.example_cache import ExampleCache


class Trainable(ModelStage):
    __slots__ = ()
    cfg: dict[str, Any]

    @cached_property
    def _golds(self) -> ExampleCache:
        return ExampleCache()

    def _release(self) -> Component:
        vars(self).pop("_golds", None)
        return super()._release()

    def _scores_on_host(self, X: object) -> numpy.ndarray:
        """For a model that gives one matrix for the whole batch."""
        with on_card_of(self.model):
            return HOST_OPS.asarray(export(plan_for(self.model).run(X, False)[0]))

    def _set_on_docs(self, tokens: Tokens, predictions: object) -> None:
        """Leaves the writing to spaCy, for predictions or settings that have no form as columns."""
        self._stock.set_annotations(tokens.docs(), predictions)
        tokens.reread()
