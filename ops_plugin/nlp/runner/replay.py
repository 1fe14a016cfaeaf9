"""Replays the device work of adjacent stages on a small batch, from one recording."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import ClassVar

from spacy.vocab import Vocab
from thinc.api import Model

from ...device.base import Device
from ...device.errors import is_out_of_memory
from ...device.recorder import NotRecordable, recording_on
from ...device.recording import Recording
from ...fusion.exchange import Value
from ...fusion.planner import plan_for
from ...fusion.record import device_of, is_fusable, on_card_of
from ...fusion.size_classes import RecordingCache, padded_rows
from ...fusion.watching import Structure, WeightArrays
from ...upstream.spacy_internals import Component
from ..component import Stage
from ..tokens.columns import Attribute, Tokens
from ..tokens.padded_tokens import ROWS_PER_DOC, Collector, Loader, PaddedTokens

# Nearly every sentence fits the smallest class.
_FEWEST_ROWS = 64


class Replayed(Stage):
    """A stage whose device work can be recorded, together with that of the stages right behind it."""

    __slots__ = ()
    model: Model
    vocab: Vocab
    _runs_our_code: Callable[[], bool]
    # The columns that it may write. A later stage that reads one of them needs a recording of its own.
    _writes: ClassVar[Collection[Attribute]] = ()

    def _record(self, padded: PaddedTokens) -> Collector:
        """Does its device work on the recorder. It adds its loaders and conditions to the batch."""
        raise NotImplementedError

    def _record_model(self, model: Model, padded: PaddedTokens) -> Value:
        plan = plan_for(model)
        if not (plan.is_recordable and plan.keeps_docs_apart):
            raise NotRecordable
        return plan.run(padded, False)[0]

    def _may_replay(self) -> bool:
        return self._runs_our_code()

    @cached_property
    def _recordings(self) -> "RecordingCache[SharedReplay]":
        return RecordingCache()

    def _release(self) -> Component:
        vars(self).pop("_recordings", None)
        return super()._release()


def replay(stages: Sequence[Stage], tokens: Tokens) -> list[Callable[[], None]]:
    """For each of the first stages that share a recording, what writes its results. There may be none."""
    n_rows = padded_rows(max(tokens.n_tokens, ROWS_PER_DOC * len(tokens)), _FEWEST_ROWS)
    adjacent: list[Replayed] = list(takewhile(lambda each: isinstance(each, Replayed), stages))  # type: ignore[arg-type]
    first, writers = adjacent[0], None
    if not n_rows:
        return []
    if is_fusable(first.model):
        with on_card_of(first.model):
            key = n_rows, *map(id, adjacent)
            shared = first._recordings.find(key, partial(SharedReplay, adjacent, n_rows))
            writers = shared.run(tokens) if shared else []
    if writers is None:
        first._recordings.clear()
    return writers or []


def _is_on(device: Device, stage: Replayed) -> bool:
    with on_card_of(stage.model):
        return is_fusable(stage.model) and device_of(stage.model) is device


class SharedReplay:
    """The recording for as many of the stages as can share one, which may be none."""

    def __init__(self, stages: list[Replayed], n_rows: int) -> None:
        self._recording: Recording | None = None
        self._loaders: list[Loader] = []
        self._conditions: list[Callable[[], bool]] = []
        self._collectors: list[Collector] = []
        self._follow_ups: list[Callable[[Tokens], None]] = []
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
            padded = PaddedTokens(recorder, n_rows, stages[0].vocab)
            try:
                for stage in stages:
                    if padded.is_closed or not stage._may_replay():
                        break
                    collectors.append(stage._record(padded))
                    padded.note_written(stage._writes)
            except Exception as error:
                # A stage meets any other fault again in the usual way, and reports it then.
                if is_out_of_memory(error):
                    raise
        if len(collectors) < len(stages):
            return len(collectors)
        try:
            self._recording = recorder.finish()
        except NotRecordable:
            return 0
        self._loaders, self._conditions, self._collectors = padded.loaders, padded.conditions, collectors
        self._follow_ups = padded.follow_ups
        return len(stages)

    def _is_current(self) -> bool:
        return all(
            stage.model is model and structure.is_that_of(model) and stage._may_replay() == could_replay
            for stage, model, structure, could_replay in self._watched
        ) and all(condition() for condition in self._conditions)

    def run(self, given: Tokens) -> list[Callable[[], None]] | None:
        """Gives no writers if the batch has to go the usual way, and None if this is out of date too."""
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
            for follow_up in self._follow_ups:
                follow_up(given)
            # These checks take about as long as the card does. The graph reads only what is held here, and
            # writes only to its own memory, so no harm is done if they fail.
            is_current = self._is_current()
            graph.wait()
            return [collect(given) for collect in self._collectors] if is_current else None
