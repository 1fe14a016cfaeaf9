"""Says which of a model's layers are fused, and why the rest are not."""

from collections import Counter
from collections.abc import Iterator

from thinc.model import Model

from ..ops.support.mixin import KernelMethods
from .fusing import precision_of
from .optimizer import FusedUpdateModel
from .planner import plan_for
from .record import replacement_of
from .step import Note

# thinc names a combinator after everything beneath it.
_LONGEST_NAME = 40


def describe_model(model: Model, has_fused_step: bool = False) -> list[str]:
    """A line for the innermost layers that are fused, then a line for each kind of layer that is not.

    `has_fused_step` says that the model's owner takes the optimizer's step for it.
    """
    if not any(map(replacement_of, model.walk())):
        return ["layers: not accelerated"]
    lines = []
    if fused := Counter(_name_and_manner(note) for note in _notes(model) if note.obstacle is None):
        heading = "fused" if precision_of([model]) == "float32" else "fused with TF32"
        lines.append(f"{heading}: {', '.join(_counted(name, count) for name, count in fused.items())}")
    unfused = unfused_layers(model)
    lines += [f"as before: {_counted(name, count)}, since {why}" for (name, why), count in unfused.items()]
    if type(model) is not FusedUpdateModel and not has_fused_step:
        lines.append("as before: the optimizer's step, since the model is not a plain, accelerated Model")
    return lines


def unfused_layers(model: Model) -> Counter[tuple[str, str]]:
    """How many layers of an accelerated model keep their own code, by their name and the reason."""
    return Counter((_short_name(note.layer), note.obstacle) for note in _notes(model) if note.obstacle)


def _notes(model: Model) -> Iterator[Note]:
    """Goes on beneath each layer that is not fused. A whole tree on the CPU is told by its leaves."""
    for note in plan_for(model).describe():
        if not note.layer.layers or isinstance(note.layer.ops, KernelMethods):
            yield note
        if note.obstacle:
            for layer in note.layer.layers:
                yield from _notes(layer)


def _name_and_manner(note: Note) -> str:
    return f"{note.layer.name} ({note.manner})" if note.manner else note.layer.name


def _short_name(layer: Model) -> str:
    return layer.name.partition("(")[0][:_LONGEST_NAME]


def _counted(name: str, count: int) -> str:
    return name if count == 1 else f"{name} x {count}"
