"""Which of thinc's layers we know, and putting their fused forms in and out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thinc.model import Model

from ..ops.support.base import KernelMethods
from .optimizer import FusedStepModel, move_to_host
from .plan import (
    CHAIN,
    RESIZABLE,
    SPARSE_LINEAR,
    Fused,
    Matcher,
    Step,
    forget_plan,
    original_of,
    plan,
    thinc_forward,
)
from .steps import combinators, dense, pooling, stack, tables

Rules = Mapping[Callable[..., Any], Matcher | None]

WITH_CPU, WITH_ARRAY = map(thinc_forward, ("with_cpu", "with_array"))

THINC_RULES: Rules = {
    CHAIN: None,
    RESIZABLE: None,
    WITH_ARRAY: combinators.match_with_array,
    thinc_forward("with_getitem"): combinators.match_with_getitem,
    tables.CONCATENATE: combinators.match_concatenate,
    combinators.LIST_TO_RAGGED: combinators.match_conversion,
    combinators.RAGGED_TO_LIST: combinators.match_conversion,
    combinators.LIST_TO_ARRAY: combinators.match_conversion,
    **dict.fromkeys(
        (stack.WINDOW, stack.MAXOUT, stack.MISH, stack.NORM, stack.DROPOUT, stack.RESIDUAL), stack.match_stack
    ),
    stack.LINEAR: dense.match_linear,
    thinc_forward("softmax"): dense.match_softmax,
    **dict.fromkeys(pooling.REDUCTIONS, pooling.match_reduction),
    thinc_forward("parametricattention"): pooling.match_attention,
    thinc_forward("parametricattention_v2"): pooling.match_attention,
    tables.COLUMN: tables.match_part_of_embedding,
    tables.HASH_EMBED: tables.match_part_of_embedding,
    SPARSE_LINEAR: tables.match_sparse_linear,
}


def fuse(model: Model, rules: Rules, tf32: bool) -> None:
    for node in model.walk():
        original = original_of(node)
        # A custom forward may be any callable, hashable or not.
        if any(original is known for known in rules):
            node.replace_callbacks(Fused(original, rules[original], tf32), init=node.init)
    if type(model) is Model:
        model.__class__ = FusedStepModel


def has_tf32(model: Model) -> bool:
    return any(type(node._func) is Fused and node._func.tf32 for node in model.walk())


def unfuse(model: Model) -> None:
    for node in model.walk():
        node.replace_callbacks(original_of(node), init=node.init)
        forget_plan(node)
        if type(node) is FusedStepModel:
            node.__class__ = Model  # type: ignore[assignment]
        if node._func is WITH_CPU:
            for inner in node.layers[0].walk():
                if original_of(inner) is SPARSE_LINEAR and isinstance(inner.ops, KernelMethods):
                    move_to_host(inner)


def describe(model: Model) -> list[str]:
    """How many of the model's innermost layers are fused, then a line for each kind of layer that is not."""
    if not any(type(node._func) is Fused for node in model.walk()):
        return ["layers: not accelerated"]
    fused: Counter[str] = Counter()
    unfused: Counter[tuple[str, str]] = Counter()

    def visit(steps: Sequence[Step]) -> None:
        for step in steps:
            if step.parts:
                visit(step.parts)
            elif step.run:
                fused.update(leaf.name for node in step.nodes for leaf in node.walk() if not leaf.layers)
            else:
                node = step.nodes[0]
                if not node.layers or isinstance(node.ops, KernelMethods):
                    unfused[node.name.partition("(")[0][:40], step.obstacle] += 1
                for layer in node.layers:
                    visit(plan(layer))

    visit(plan(model))
    lines = (
        [f"fused{' with TF32' * has_tf32(model)}: {', '.join(_counted(*item) for item in fused.items())}"]
        if fused
        else []
    )
    lines += [f"as before: {_counted(name, count)}, since {why}" for (name, why), count in unfused.items()]
    if type(model) is not FusedStepModel:
        lines.append("as before: the optimizer's step, since the model is not a plain, accelerated Model")
    return lines


def _counted(name: str, count: int) -> str:
    return name if count == 1 else f"{name} x {count}"
