"""One recording for several adjacent components, and the checks that it still holds."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from ...device.base import Device
from ...device.errors import is_out_of_memory
from ...device.recorder import NotRecordable, recording_on
from ...device.recording import Recording
from ...fusion.record import device_of, is_fusable, on_card_of
from ...fusion.watching import Structure, WeightArrays
from ..tokens.batch import Writer
from .padded_docs import Collector, Docs, Loader, PaddedDocs

if TYPE_CHECKING:
    from .stage import Replayed


def _is_on(device: Device, stage: "Replayed") -> bool:
    with on_card_of(stage.model):
        return is_fusable(stage.model) and device_of(stage.model) is device


class SharedReplay:
    """The recording for as many of the stages as can share one, which may be none."""

    def __init__(self, stages: list["Replayed"], n_rows: int) -> None:
        self._recording: Recording | None = None
        self._loaders: list[Loader] = []
        self._conditions: list[Callable[[], bool]] = []
        self._collectors: list[Collector] = []
        self._follow_ups: list[Callable[[Docs], None]] = []
        # These come first, so that a change by another thread during the recording is noticed.
        weights = [WeightArrays(stage.model) for stage in stages]
        watched = [(each, each.model, Structure(each.model), each._may_replay()) for each in stages]
        device = device_of(stages[0].model)
        covered = list(takewhile(partial(_is_on, device), stages))
        while covered and not self._recording:
            covered = covered[: self._try_to_record(device, covered, n_rows)]
        # A first stage that cannot be recorded gets another try once it has changed.
        self._weights, self._watched = weights[: len(covered) or 1], watched[: len(covered) or 1]

    def _try_to_record(self, device: Device, stages: list["Replayed"], n_rows: int) -> int:
        """Gives the number of stages that did record. It keeps the result only if all did."""
        collectors = []
        with recording_on(device) as recorder:
            docs = PaddedDocs(recorder, n_rows, stages[0].vocab)
            try:
                for stage in stages:
                    if docs.is_closed or not stage._may_replay():
                        break
                    collectors.append(stage._record(docs))
                    docs.note_written(stage._writes or ())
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
        self._loaders, self._conditions, self._collectors = docs.loaders, docs.conditions, collectors
        self._follow_ups = docs.follow_ups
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
            for follow_up in self._follow_ups:
                follow_up(given)
            # These checks take about as long as the card does. The graph reads only what is held here, and
            # writes only to its own memory, so no harm is done if they fail.
            is_current = self._is_current()
            graph.wait()
            return [collect(given) for collect in self._collectors] if is_current else None
