"""A component whose device work can be recorded, together with that of the components right behind it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate, groupby, takewhile
from typing import NamedTuple

import numpy
from spacy.tokens import Doc
from thinc.api import Model

from ...device.base import Device
from ...device.recorder import NotRecordable, recording_on
from ...device.recording import Recording
from ...fusion.exchange import Value
from ...fusion.planner import plan_for
from ...fusion.record import device_of, is_fusable, on_card_of
from ...fusion.size_classes import MOST_ROWS, Shelf, padded_rows
from ...fusion.watching import Structure, WeightArrays
from ...ops.support.checks import I64
from ..component import FastTrainable, has_own_methods
from ..docs.batch import DocBatch, Writer
from ..docs.columns import has_tokens
from ..spacy_internals import Component
from .padded_docs import ROWS_PER_DOC, Docs, Loader, PaddedDocs

# Nearly every sentence fits the smallest class.
_FEWEST_ROWS = 64

# Copies one component's results out of a recording's memory, and gives what writes them to the docs.
Collector = Callable[[Docs], Writer]


class Ahead(NamedTuple):
    """The components that directly follow one, and a list that they all share for one batch.

    A replay puts a writer in that list for each component that it covers, and each takes its own in turn.
    """

    followers: Sequence[object]
    writers: list[Writer]


class Replayed(FastTrainable):
    __slots__ = ()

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
    def _shelf(self) -> "Shelf[_Replay]":
        return Shelf()

    def _release(self) -> Component:
        vars(self).pop("_shelf", None)
        return super()._release()

    def __call__(self, doc: Doc, *, _ahead: Ahead | None = None) -> Doc | None:
        if not isinstance(doc, Doc):
            return self._stock.__call__(doc)
        try:
            self._replay_or_annotate([doc], 1, _ahead or Ahead((), []))
        except Exception as error:
            self._handle_error([doc], error)
            return None
        return doc

    def _annotate_batch(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> None:
        self._replay_or_annotate(batch, batch_size, Ahead(followers, batch.writers))

    def _replay_or_annotate(self, docs: list[Doc], batch_size: int, ahead: Ahead) -> None:
        followers, writers = ahead
        if not writers:
            writers += self._replay(docs, followers)
        if writers:
            writers.pop(0)()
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
            replay = self._shelf.find((n_rows, *map(id, stages)), partial(_Replay, stages, n_rows))
            writers = replay.run(Docs(docs, offsets[-1], numpy.array(offsets, I64))) if replay else []
        if writers is None:
            self._shelf.clear()
        return writers or []


def _is_replayed(component: object) -> bool:
    return isinstance(component, Replayed)


def _is_on(device: Device, stage: Replayed) -> bool:
    with on_card_of(stage.model):
        return is_fusable(stage.model) and device_of(stage.model) is device


def aheads_for(pipeline: Iterable[tuple[str, object]]) -> dict[str, Ahead]:
    """For one call of a pipeline, by the names of the components that have others to share a replay with."""
    aheads = {}
    for are_replayed, group in groupby(pipeline, lambda pair: isinstance(pair[1], Replayed)):
        if are_replayed and len(run := list(group)) > 1:
            writers: list[Writer] = []
            components = [component for _, component in run]
            for place, (name, _) in enumerate(run, 1):
                aheads[name] = Ahead(components[place:], writers)
    return aheads


class _Replay:
    """The recording for as many of the stages as can share one, which may be none."""

    def __init__(self, stages: list[Replayed], n_rows: int) -> None:
        self._recording: Recording | None = None
        self._loaders: list[Loader] = []
        self._conditions: list[Callable[[], bool]] = []
        self._collectors: list[Collector] = []
        # These come first, so that a change by another thread during the recording is noticed.
        weights = [WeightArrays(stage.model) for stage in stages]
        watched = [(each, each.model, Structure(each.model), each._may_replay()) for each in stages]
        device = device_of(stages[0].model)
        covered = list(takewhile(partial(_is_on, device), stages))
        while covered and not self._recording:
            covered = covered[: self._try_to_record(device, covered, n_rows)]
        # A first stage that cannot be recorded gets another try once it has changed.
        self._weights, self._watched = weights[: len(covered) or 1], watched[: len(covered) or 1]

    def _try_to_record(self, device: Device, stages: list[Replayed], n_rows: int) -> int:
        """Gives the number of stages that did record. It keeps the result only if all did."""
        collectors = []
        with recording_on(device) as recorder:
            docs = PaddedDocs(recorder, n_rows, stages[0].vocab)
            # Whatever is wrong with a stage, it meets the same fault in the usual way, and reports it.
            with suppress(Exception):
                for stage in stages:
                    if docs.is_closed or not stage._may_replay():
                        break
                    collectors.append(stage._record(docs))
                    docs.note_written(stage._writes or ())
        if len(collectors) < len(stages):
            return len(collectors)
        try:
            self._recording = recorder.finish()
        except NotRecordable:
            return 0
        self._loaders, self._conditions, self._collectors = docs.loaders, docs.conditions, collectors
        return len(stages)

    def _is_current(self) -> bool:
        return all(
            stage.model is model and structure.is_that_of(model) and stage._may_replay() == could_replay
            for stage, model, structure, could_replay in self._watched
        ) and all(condition() for condition in self._conditions)

    def run(self, given: Docs) -> list[Writer] | None:
        """Gives no writers if the docs have to go the usual way, and None if this is out of date too."""
        weights = [each.if_unchanged() for each in self._weights]
        if None in weights:
            return None
        if not self._recording:
            return [] if self._is_current() else None
        with self._recording as graph:
            if graph is None:
                return None
            if not all([load(given) for load in self._loaders]):
                return [] if self._is_current() else None
            graph.launch()
            # These checks take about as long as the card does. The graph reads only what is held here, and
            # writes only to its own memory, so no harm is done if they fail.
            is_current = self._is_current()
            graph.wait()
            return [collect(given) for collect in self._collectors] if is_current else None
