"""Fuse a built pipeline or model in place, undo that, and say what was fused."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from thinc.model import Model

from .activation import extend_spacy, fell_back_to_cpu
from .choices import PRECISIONS
from .fusion.explain import describe_model
from .fusion.fusing import THINC_RULES, fuse, precision_of, unfuse
from .fusion.in_use import between_uses
from .fusion.record import device_of, is_fusable, replacement_of
from .ops.support.mixin import KernelMethods

if TYPE_CHECKING:
    from spacy.language import Language

    from .nlp.pipeline import Setbacks

Target = TypeVar("Target")


def accelerate(x: Target, *, precision: str | None = None, host_tensors: bool | None = None) -> Target:
    """Fuse the layers, components and optimizer step of a spaCy `Language` or a thinc `Model`, in place.

    It must have been built or loaded after `activate`. Its weights may come before or after this call.

    precision: "float32", or "tf32" to let tensor cores round the inputs of the fused matrix products.
        "float16" and "bfloat16" run transformers in that format, and the other fused layers as "tf32".
    host_tensors: Put `doc.tensor` on the host, so that docs that you keep hold no GPU memory.

    None keeps what an earlier call chose, and is otherwise float32 and False.
    """
    check_precision(precision)
    nlp, models = _parts_of(x)
    precision = precision or precision_of(models)
    setbacks: Setbacks = defaultdict(list)
    for model in models:
        _fuse(model, precision, setbacks)
    messages = list(_backend_warnings(models, precision))
    if nlp is not None:
        from .nlp import pipeline
        from .serving.workers.copies import complete_copies

        complete_copies(nlp)
        pipeline.accelerate_components(nlp, host_tensors, setbacks)
        extend_spacy()
        messages += pipeline.slow_components(nlp)
    if setbacks:
        reasons = (f"{', '.join(dict.fromkeys(names))}, since {reason}" for reason, names in setbacks.items())
        messages.append(f"these keep spaCy's own, slower code: {'; '.join(reasons)}")
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return x


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")


def restore(x: Target) -> Target:
    """Undo `accelerate`. The weights and the backend stay as they are.

    It waits for the calls and batches that other threads have begun.
    """
    nlp, models = _parts_of(x)
    components = [] if nlp is None else [component for _, component in nlp.components]
    with between_uses([x, *components, *(node for model in models for node in model.walk())]):
        for model in models:
            unfuse(model)
        if nlp is not None:
            from .nlp import pipeline
            from .serving.workers.copies import leave_copies_to_spacy

            leave_copies_to_spacy(nlp)
            pipeline.restore_components(nlp)
    return x


def explain(x: "Language | Model") -> str:
    """What is fused in a `Language` or `Model` right now, and why the rest is not. For people to read."""
    nlp, models = _parts_of(x)
    layers = [node for model in models for node in model.walk()]
    if any(map(replacement_of, layers)) and not any(isinstance(node.ops, KernelMethods) for node in layers):
        why = fell_back_to_cpu() or "call ops_plugin.activate() before you build or load it"
        return f"no layer is fused, since its backend is {layers[0].ops.name}: {why}"
    if nlp is None:
        return "\n".join(describe_model(models[0]))
    from .nlp import pipeline, registry, table_plan

    lines = []
    for name, component in nlp.components:
        lines.append(f"{name}: {pipeline.describe_component(component)}")
        if model := pipeline.model_of(component):
            lines += [f"  {line}" for line in describe_model(model, pipeline.steps_its_model(component))]
    lines += pipeline.describe_vectors(nlp)
    if reason := registry.obstacle_of(registry.SCORER):
        lines.append(f"scoring: spaCy's own code, since {reason}")
    lines.append(f"to_arrow: {table_plan.describe_table(nlp)}")
    return "\n".join([*lines, f"tokenizer: {pipeline.describe_tokenizer(nlp)}"])


def _has_spacy() -> bool:
    """A program that has not imported spaCy has none of its pipelines or layers, and need not install it."""
    return "spacy" in sys.modules


def _parts_of(x: object) -> tuple["Language | None", list[Model]]:
    if isinstance(x, Model):
        return None, [x]
    if _has_spacy():
        from .nlp import pipeline

        if isinstance(x, pipeline.Language):
            return x, pipeline.models_of(x)
    raise TypeError(f"expected a spaCy Language or a thinc Model, got {type(x).__name__}")


def _fuse(model: Model, precision: str, setbacks: "Setbacks") -> None:
    rules = dict(THINC_RULES)
    if _has_spacy():
        from .nlp import pipeline

        rules |= pipeline.layer_rules(model, setbacks)
    fuse(model, rules, precision)


def _backend_warnings(models: Sequence[Model], precision: str) -> Iterator[str]:
    # A card without TF32 may still run a transformer in a narrow format, so those get no such warning.
    if precision == "tf32" and any(is_fusable(model) and not device_of(model).has_tf32 for model in models):
        yield "this card has no TF32, which needs compute capability 8.0, so products stay float32"
    if precision == "bfloat16" and any(is_fusable(m) and not device_of(m).has_bfloat16 for m in models):
        yield (
            "this card has no bfloat16, which needs compute capability 8.0, "
            "so transformers predict in float16 and train in float32"
        )
    others = sorted({model.ops.name for model in models if not isinstance(model.ops, KernelMethods)})
    # If `activate` chose the CPU, it has said why.
    if others and not fell_back_to_cpu():
        yield (
            f"accelerate has no effect on models whose backend is {' or '.join(others)}: "
            "call ops_plugin.activate() before you build or load them"
        )
