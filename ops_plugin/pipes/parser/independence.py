"""Whether a tok2vec gives a doc the same vectors whatever else is in its batch."""

from collections.abc import Sequence

from ...fusion.plan import Step, kind_of
from ...fusion.registry import WITH_ARRAY
from ...fusion.steps.stack import Stack


def docs_are_independent(steps: Sequence[Step], pad: int = 0) -> bool:
    """False if a window reaches past the `pad` rows between docs, or if we do not know a layer."""
    reach = sum(step.run.reach for step in steps if isinstance(step.run, Stack))
    return reach <= pad and all(
        step.run and docs_are_independent(step.parts, step.nodes[0].attrs["pad"] if _pads(step) else 0)
        for step in steps
    )


def _pads(step: Step) -> bool:
    return kind_of(step.nodes[0]) is WITH_ARRAY
