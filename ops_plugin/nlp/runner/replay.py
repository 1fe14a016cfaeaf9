"""Replays the device work of adjacent stages on a small batch, from one recording."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property, partial
from itertools import takewhile
from operator import is_
from typing import ClassVar

import numpy
from spacy.vocab import Vocab
from thinc.api import Model

from ...device.base import Device
from ...device.errors import is_out_of_memory
from ...device.graph import Graph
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

    def _record_model(self, model: Model, X: Value) -> Value:
        """The input is the padded tokens, or a tuple that has them."""
        plan = plan_for(model)
        if not (plan.is_recordable and plan.keeps_docs_apart):
            raise NotRecordable
        return plan.run(X, False)[0]

    def _may_replay(self) -> bool:
        return self._runs_our_code()

    @cached_property
    def _recordings(self) -> "RecordingCache[SharedReplay]":
        return RecordingCache()

    def _release(self) -> Component:
        vars(self).pop("_recordings", None)
        return super()._release()


def find_replay(stages: Sequence[Stage], tokens: Tokens, may_record: bool = True) -> "Replay | None":
    """For as many of the first stages as share a recording. The first one must be `Replayed`."""
    n_rows = padded_rows(max(tokens.n_tokens, ROWS_PER_DOC * len(tokens)), _FEWEST_ROWS)
    adjacent: list[Replayed] = list(takewhile(lambda each: isinstance(each, Replayed), stages))  # type: ignore[arg-type]
    first, key = adjacent[0], (n_rows, *map(id, adjacent))
    if not (n_rows and is_fusable(first.model)):
        return None
    shared = first._recordings.get(key)
    if shared is None and may_record:
        with on_card_of(first.model):
            shared = first._recordings.find(key, partial(SharedReplay, adjacent, n_rows))
    return Replay(first, shared, tokens) if shared else None


def _is_on(device: Device, stage: Replayed) -> bool:
    with on_card_of(stage.model):
        return is_fusable(stage.model) and device_of(stage.model) is device


class SharedReplay:
    """The recording for as many of the stages as can share one, which may be none."""

    def __init__(self, stages: list[Replayed], n_rows: int) -> None:
        self.recording: Recording | None = None
        self.loaders: list[Loader] = []
        self.collectors: list[Collector] = []
        self.follow_ups: list[Callable[[Tokens], None]] = []
        # The columns that the loaders read.
        self.reads: list[Attribute] = []
        self._conditions: list[Callable[[], bool]] = []
        # These come first, so that a change by another thread during the recording is noticed.
        weights = [WeightArrays(stage.model) for stage in stages]
        watched = [(each, each.model, Structure(each.model), each._may_replay()) for each in stages]
        device = device_of(stages[0].model)
        covered = list(takewhile(partial(_is_on, device), stages))
        while covered and not self.recording:
            covered = covered[: self._try_to_record(device, covered, n_rows)]
        # A first stage that cannot be recorded gets another try once it has changed.
        self.weights, self._watched = weights[: len(covered) or 1], watched[: len(covered) or 1]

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
            self.recording = recorder.finish()
        except NotRecordable:
            return 0
        self.loaders, self._conditions, self.collectors = padded.loaders, padded.conditions, collectors
        self.follow_ups, self.reads = padded.follow_ups, list(padded.reads)
        return len(stages)

    def is_current(self) -> bool:
        return all(
            stage.model is model and structure.is_that_of(model) and stage._may_replay() == could_replay
            for stage, model, structure, could_replay in self._watched
        ) and all(condition() for condition in self._conditions)


class Replay:
    """One batch's use of a recording. From `launch` until `close`, other threads wait for the recording."""

    def __init__(self, first: Replayed, shared: SharedReplay, tokens: Tokens) -> None:
        self._first, self._shared, self._tokens = first, shared, tokens
        self.n_stages, self.reads = len(shared.collectors), shared.reads
        # The graph knows the weights by their addresses, so they are held here.
        self._weights = [each.if_unchanged() for each in shared.weights]
        self._is_current = False if None in self._weights else None
        self._bounds = tokens.bounds
        self._inputs: list[numpy.ndarray] = []
        self._turn: ExitStack | None = None
        self._running: Graph | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def launch(self) -> None:
        """Only the first call does anything. It may find that the batch has to go the usual way."""
        shared, tokens = self._shared, self._tokens
        if self._turn or self._is_current is False or not shared.recording:
            return
        self._turn = ExitStack()
        self._turn.enter_context(on_card_of(self._first.model))
        if (graph := self._turn.enter_context(shared.recording)) is None:
            self._is_current = False
            return
        self._inputs = tokens.columns(self.reads)
        if all([load(tokens) for load in shared.loaders]):
            self._running = graph
            graph.launch()
            for follow_up in shared.follow_ups:
                follow_up(tokens)

    def check(self) -> bool:
        """Whether the stages are as they were recorded. If they are not, their recordings are dropped."""
        if self._is_current is None:
            self._is_current = self._shared.is_current()
        if not self._is_current:
            self._first._recordings.clear()
        return self._is_current

    def has_same_inputs(self) -> bool:
        """A stage replaces each column that it writes, and the bounds too if it has worked on the docs."""
        tokens = self._tokens
        is_same_batch = tokens.bounds is self._bounds
        return is_same_batch and (not self._inputs or all(map(is_, self._inputs, tokens.columns(self.reads))))

    def collect(self) -> list[Callable[[], None]]:
        """Waits for the card. Gives, for each stage, what writes its results."""
        assert self._running
        self._running.wait()
        self._running = None
        return [collect(self._tokens) for collect in self._shared.collectors]

    def close(self) -> None:
        with self._turn or nullcontext():
            if self._running:
                # The graph may have yet to read the inputs that the next turn will overwrite.
                self._running.wait()
