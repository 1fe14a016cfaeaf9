"""Tells the components in a call of `nlp` which others follow them."""

from collections.abc import Iterable
from itertools import groupby

from ...fusion.record import is_fusable
from ..docs.batch import Writer
from .stage import Ahead, Replayed


class LookAhead:
    """Stands in for one call's `component_cfg`, from which spaCy gets each component's arguments in turn."""

    def __init__(self, pipeline: Iterable[tuple[str, object]]) -> None:
        self._aheads: dict[str, tuple[Replayed, Ahead]] = {}
        for _, adjacent in groupby(pipeline, lambda pair: isinstance(pair[1], Replayed)):
            stages = {name: each for name, each in adjacent if isinstance(each, Replayed)}
            writers: list[tuple[object, Writer]] = []
            for place, (name, stage) in enumerate(stages.items() if len(stages) > 1 else (), 1):
                self._aheads[name] = stage, Ahead(list(stages.values())[place:], writers)

    def __bool__(self) -> bool:
        return bool(self._aheads)

    def get(self, name: str, default: dict[str, Ahead]) -> dict[str, Ahead]:
        stage, ahead = self._aheads.get(name, (None, None))
        # After a `restore` during the call, the component is spaCy's again, and takes no such argument.
        return {"_ahead": ahead} if stage and ahead and is_fusable(stage.model) else default
