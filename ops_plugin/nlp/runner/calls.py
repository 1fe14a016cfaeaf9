"""Tells the components in a call of `nlp` which others follow them, and what they may share."""

from collections.abc import Sequence
from itertools import groupby

from ...fusion.record import is_fusable
from ..component import FastStage
from ..tokens.batch import Relay, Writer
from .stage import Ahead, Replayed


class LookAhead:
    """Stands in for one call's `component_cfg`, from which spaCy gets each component's arguments in turn."""

    def __init__(self, pipeline: Sequence[tuple[str, object]]) -> None:
        self._aheads: dict[str, tuple[Replayed, Ahead]] = {}
        for _, adjacent in groupby(pipeline, lambda pair: isinstance(pair[1], Replayed)):
            stages = {name: each for name, each in adjacent if isinstance(each, Replayed)}
            writers: list[tuple[object, Writer]] = []
            for place, (name, stage) in enumerate(stages.items() if len(stages) > 1 else (), 1):
                self._aheads[name] = stage, Ahead(list(stages.values())[place:], writers)
        self._relays = _relays_in(pipeline)

    def __bool__(self) -> bool:
        return bool(self._aheads or self._relays)

    def get(self, name: str, default: object) -> dict[str, Ahead | Relay]:
        """After a `restore` during the call, a component is spaCy's again, and takes no such arguments."""
        arguments: dict[str, Ahead | Relay] = {}
        stage, ahead = self._aheads.get(name, (None, None))
        if stage and ahead and is_fusable(stage.model):
            arguments["_ahead"] = ahead
        if (found := self._relays.get(name)) and isinstance(found[0], FastStage):
            arguments["_relay"] = found[1]
        return arguments


def _relays_in(pipeline: Sequence[tuple[str, object]]) -> dict[str, tuple[object, Relay]]:
    """One runs from a transformer up to the first component that may do anything to the doc."""
    relays, relay = dict[str, tuple[object, Relay]](), None
    for name, component in pipeline:
        if not isinstance(component, FastStage) or not component._takes_relay:
            relay = None
        elif component._starts_relay:
            relay = Relay()
        if relay:
            relays[name] = component, relay
    return relays
