"""A component whose device work can be recorded, together with that of the components right behind it."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate, takewhile
from typing import NamedTuple

import numpy
from spacy.tokens import Doc
from thinc.api import Model

from ...device.recorder import NotRecordable
from ...fusion.exchange import Value
from ...fusion.planner import plan_for
from ...fusion.record import is_fusable, on_card_of
from ...fusion.size_classes import MOST_ROWS, Shelf, padded_rows
from ...ops.support.checks import I64
from ...upstream.spacy_internals import Component
from ..component import FastTrainable, has_own_methods
from ..tokens.batch import DocBatch, Relay, Writer
from ..tokens.columns import has_tokens
from .padded_docs import ROWS_PER_DOC, Collector, Docs, PaddedDocs
from .shared import SharedReplay

# Nearly every sentence fits the smallest class.
_FEWEST_ROWS = 64


class Ahead(NamedTuple):
    """The components that directly follow one, and a list that they all share for one batch.

    A replay puts a writer in that list for each component that it covers, and each takes its own in turn.
    """

    followers: Sequence[object]
    writers: list[tuple[object, Writer]]


class Replayed(FastTrainable):
    __slots__ = ()
    _takes_relay = True

    def _record(self, docs: PaddedDocs) -> Collector:
        """Does its device work on the recorder. It adds its loaders and conditions to the docs."""
        raise NotImplementedError

    def _record_model(self, model: Model, docs: PaddedDocs) -> Value:
        plan = plan_for(model)
        if not (plan.is_recordable and plan.keeps_docs_apart):
            raise NotRecordable
        return plan.run(docs, False)[0]

    def _may_replay(self) -> bool:
        return not self._obstacle() and not has_own_methods(self)

    @cached_property
    def _shelf(self) -> "Shelf[SharedReplay]":
        return Shelf()

    def _release(self) -> Component:
        vars(self).pop("_shelf", None)
        return super()._release()

    def __call__(self, doc: Doc, *, _ahead: Ahead | None = None, _relay: Relay | None = None) -> Doc | None:
        if not isinstance(doc, Doc):
            return self._stock.__call__(doc)
        batch = _relay.take(doc) if _relay else None
        try:
            self._replay_or_annotate(batch or [doc], 1, _ahead or Ahead((), []))
        except Exception as error:
            self._handle_error([doc], error)
            return None
        if _relay and batch and self._writes is not None and not has_own_methods(self):
            _relay.hand_on(batch)
        return doc

    def _annotate_batch(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> None:
        self._replay_or_annotate(batch, batch_size, Ahead(followers, batch.writers))

    def _replay_or_annotate(self, docs: list[Doc], batch_size: int, ahead: Ahead) -> None:
        followers, writers = ahead
        # The list is another's if the components have changed since the last one looked ahead.
        if not writers or writers[0][0] is not self:
            writers[:] = zip([self, *followers], self._replay(docs, followers), strict=False)
        if writers:
            writers.pop(0)[1]()
        else:
            self._annotate(docs, batch_size)

    def _replay(self, docs: list[Doc], followers: Sequence[object]) -> list[Writer]:
        """A writer for this component and for each follower that shares its recording, or none at all."""
        if not is_fusable(self.model):
            self._shelf.clear()
            return []
        if ROWS_PER_DOC * len(docs) > MOST_ROWS or not has_tokens(docs):
            return []
        offsets = list(accumulate(map(len, docs), initial=0))
        if not (n_rows := padded_rows(max(offsets[-1], ROWS_PER_DOC * len(docs)), _FEWEST_ROWS)):
            return []
        offsets += offsets[-1:] * (n_rows // ROWS_PER_DOC - len(docs))
        stages: list[Replayed] = [self, *takewhile(_is_replayed, followers)]  # type: ignore[list-item]
        with on_card_of(self.model):
            replay = self._shelf.find((n_rows, *map(id, stages)), partial(SharedReplay, stages, n_rows))
            writers = replay.run(Docs(docs, offsets[-1], numpy.array(offsets, I64))) if replay else []
        if writers is None:
            self._shelf.clear()
        return writers or []


def _is_replayed(component: object) -> bool:
    return isinstance(component, Replayed)
