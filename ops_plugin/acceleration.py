"""Fuse a built pipeline or model in place, undo that, and say what was fused."""

import sys
import warnings
from typing import Any, TypeVar

from thinc.model import Model

from .activation import extend_spacy, fell_back_to_cpu
from .fusion.plan import device_of, kind_of
from .fusion.registry import THINC_RULES, describe, fuse, has_tf32, unfuse
from .ops.support.base import KernelMethods

Target = TypeVar("Target")

PRECISIONS = ("float32", "tf32")


def accelerate(x: Target, *, precision: str | None = None, host_tensors: bool | None = None) -> Target:
    """Fuse the layers, components and optimizer step of a spaCy `Language` or a thinc `Model`, in place.

    It must have been built or loaded after `activate`. Its weights may come before or after this call.

    precision: "float32", or "tf32" to let tensor cores round the inputs of the fused matrix products.
    host_tensors: Put `doc.tensor` on the host, so that docs that you keep hold no GPU memory.

    None keeps what an earlier call chose, and is otherwise float32 and False.
    """
    check_precision(precision)
    models, pipeline = _models_of(x), _pipeline_module()
    tf32 = precision == "tf32" if precision else any(map(has_tf32, models))
    for model in models:
        fuse(model, pipeline.RULES if pipeline else THINC_RULES, tf32)
    if not isinstance(x, Model):
        pipeline.accelerate_components(x, host_tensors)
        extend_spacy()
    if tf32 and any(kind_of(model) and not device_of(model).has_tf32 for model in models):
        message = "this card has no TF32, which needs compute capability 8.0, so products stay float32"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    strangers = sorted({model.ops.name for model in models if not isinstance(model.ops, KernelMethods)})
    # If `activate` chose the CPU, it has said why.
    if strangers and not fell_back_to_cpu():
        warnings.warn(
            f"accelerate has no effect on models whose backend is {' or '.join(strangers)}: "
            "call ops_plugin.activate() before you build or load them",
            RuntimeWarning,
            stacklevel=2,
        )
    return x


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(map(repr, PRECISIONS))}, not {precision!r}")


def restore(x: Target) -> Target:
    """Undo `accelerate`. The weights and the backend stay as they are."""
    for model in _models_of(x):
        unfuse(model)
    if not isinstance(x, Model):
        _pipeline_module().restore_components(x)
    return x


def explain(x: Any) -> str:
    """What is fused in a `Language` or `Model` right now, and why the rest is not. For people to read."""
    models = _models_of(x)
    if isinstance(x, Model):
        return "\n".join(describe(x))
    lines = []
    for name, pipe in x.components:
        lines.append(f"{name}: {_pipeline_module().describe_component(pipe)}")
        if getattr(pipe, "model", None) in models:
            lines += [f"  {line}" for line in describe(pipe.model)]
    return "\n".join(lines)


def _pipeline_module() -> Any:
    """None if the program has not imported spaCy, since no model can then have a layer of spaCy's."""
    if "spacy" not in sys.modules:
        return None
    from .pipes import pipeline

    return pipeline


def _models_of(x: Any) -> list[Model]:
    if isinstance(x, Model):
        return [x]
    pipeline = _pipeline_module()
    if pipeline is None or not isinstance(x, pipeline.Language):
        raise TypeError(f"expected a spaCy Language or a thinc Model, got {type(x).__name__}")
    return pipeline.models_of(x)
