"""What the fast components with a model share."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy
from spacy.training import Example, validate_examples
from thinc.api import Model, Optimizer

from ...device.recorder import NotRecordable
from ...fusion.exchange import Value, adopt, export
from ...fusion.planner import plan_for
from ...fusion.record import device_of, on_card_of
from ...fusion.step import Result
from ...upstream.spacy_internals import Component
from ...upstream.thinc_internals import set_dropout_rate
from ..host_ops import HOST_OPS
from ..runner.bases import ModelStage
from ..runner.replay import Replayed
from ..runner.streams import has_own
from ..tokens.columns import Tokens
from ..tokens.examples import ExampleBatch
from ..tokens.padded_tokens import Collector, PaddedTokens
from ..training.example_cache import ExampleCache


class Trainable(ModelStage):
    __slots__ = ()
    cfg: dict[str, Any]
    finish_update: Callable[[Optimizer], None]
    # Whether its `update`, be that spaCy's or ours, changes no doc unless its model does.
    _update_only_reads: ClassVar[bool] = False

    @cached_property
    def _golds(self) -> ExampleCache:
        return ExampleCache()

    def _release(self) -> Component:
        vars(self).pop("_golds", None)
        return super()._release()

    def _model_of_docs(self) -> Model:
        """The part of its model that gets the docs."""
        return self.model

    def _only_reads_examples(self) -> bool:
        if not self._update_only_reads or has_own(self, "update") or has_own(self, "get_loss"):
            return False
        with on_card_of(self.model):
            return not self._obstacle() and plan_for(self._model_of_docs()).is_fused

    def _begin_update(self, tokens: Tokens, X: Value = None) -> Result:
        """The model's input is the tokens, unless there is an `X` that holds them."""
        plan = plan_for(self._model_of_docs())
        Y, backprop = plan.run(tokens if X is None else X, True)
        if not plan.is_fused:
            # A layer that we do not know may have changed the docs.
            tokens.reread()
        return adopt(device_of(self.model), Y), backprop

    def _set_on_docs(self, tokens: Tokens, predictions: object) -> None:
        """Leaves the writing to spaCy, for predictions or settings that have no form as columns."""
        self._stock.set_annotations(tokens.docs(), predictions)
        tokens.reread()


class ChoosingOnHost(Trainable, Replayed):
    """A component whose model gives one matrix of scores, from which the host makes the annotations."""

    __slots__ = ()
    # Whether the matrix has a row for each token. If not, it has one for each text.
    _scores_each_token: ClassVar[bool]

    def _write_scores(self, tokens: Tokens, scores: numpy.ndarray) -> None:
        raise NotImplementedError

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        with on_card_of(self.model):
            scores = HOST_OPS.asarray(export(plan_for(self.model).run(tokens, False)[0]))
        self._write_scores(tokens, scores)

    def _record(self, padded: PaddedTokens) -> Collector:
        scores = padded.download(self._record_model(self.model, padded))
        if len(scores) != (padded.n_rows if self._scores_each_token else padded.n_docs):
            raise NotRecordable

        def collect(given: Tokens) -> Callable[[], None]:
            n_rows = given.n_tokens if self._scores_each_token else len(given)
            return partial(self._write_scores, given, scores[:n_rows].copy())

        return collect


class BatchUpdating(Trainable):
    """A component whose training step we take, once spaCy's checks have passed."""

    __slots__ = ()
    # What spaCy's errors call its `update`.
    _update_name: ClassVar[str]
    _update_only_reads = True

    def _takes_update(self, tokens: Tokens) -> bool:
        return tokens.n_tokens > 0

    def _add_gradients(self, examples: ExampleBatch) -> float:
        """Runs the model forward and backward, on its card, and gives the loss."""
        raise NotImplementedError

    def _update(self, examples: ExampleBatch, sgd: Optimizer | None, losses: dict[str, float]) -> None:
        """An encoder has its own, since its loss and its step have to wait for its listeners."""
        with on_card_of(self.model):
            loss = self._add_gradients(examples)
        if sgd not in (None, False):
            self.finish_update(sgd)
        losses[self.name] += loss

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, self._update_name)
        batch = ExampleBatch.of(examples)
        if self._obstacle() or has_own(self, "get_loss") or not self._takes_update(batch.predicted):
            return self._stock.update(examples, drop=drop, sgd=sgd, losses=losses)
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        set_dropout_rate(self.model, drop)
        self._update(batch, sgd, losses)
        return losses
