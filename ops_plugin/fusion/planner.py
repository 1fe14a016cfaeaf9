"""Turns a tree of layers into a plan, and runs it in place of a layer's forward function.

A call flattens the chains beneath a layer, and asks each layer's rule for the step that starts there.
Users may resize, replace or move layers at any time, so each call checks that the tree is as it was planned.
"""

import functools
from collections.abc import Sequence

from thinc.model import Model

from ..device.recorder import CURRENT
from ..ops.support.mixin import KernelMethods
from ..upstream.thinc_internals import Forward, detached_copy, forward_of, thinc_forward, weak_key_of
from .exchange import Value, export
from .in_use import InUse
from .matrix_replay import MatrixReplays, replay_pays
from .record import Record, Replacement, device_of, is_fusable, kind_of, on_card_of, record_of, replacement_of
from .step import Plan, Result, Step, Unfused
from .watching import Structure

CHAIN, RESIZABLE = map(thinc_forward, ("chain", "resizable"))
# The step that a kind of layer starts, or why it has none, or None if it only calls its layers in turn.
Rule = type[Step] | str | None


class FusedForward(Replacement[Rule]):
    def __init__(self, original: Forward, rule: Rule, record: Record) -> None:
        # thinc's data validation reads the signature.
        functools.update_wrapper(self, original)
        self.original, self.rule, self.record = original, rule, record
        self._is_idle_in_prediction = isinstance(rule, type) and rule.is_idle_in_prediction
        self._gains_alone = not isinstance(rule, type) or rule.gains_alone

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FusedForward, (self.original, self.rule, self.record)

    def __call__(self, model: Model, X: Value, is_train: bool) -> Result:
        if self._is_idle_in_prediction and not is_train:
            return X, _unchanged
        with InUse(model):
            return self._run(model, X, is_train)

    def _run(self, model: Model, X: Value, is_train: bool) -> Result:
        # A wrapper such as with_debug is the layer's forward function now, and calls the one it replaced.
        is_in_charge = self._gains_alone and forward_of(model) is self and is_fusable(model)
        only_way = None if is_in_charge else self._only_way(model)
        if not (is_in_charge or only_way):
            return self.original(model, X, is_train=is_train)
        with on_card_of(model):
            plan = Plan([only_way([model])]) if only_way else remembered_plan(model)
            Y, backprop = plan.run(X, is_train)
            Y = export(Y)

        def exporting_backprop(dY: Value) -> Value:
            with on_card_of(model):
                return export(backprop(dY))

        return Y, exporting_backprop

    def _only_way(self, model: Model) -> type[Step] | None:
        """The step that has to run, if the layer is where its own function cannot."""
        rule = self.rule
        if isinstance(rule, type) and rule.is_only_way and isinstance(model.ops, KernelMethods):
            return rule
        return None


def _unchanged(dY: Value) -> Value:
    return dY


class _RememberedPlan:
    """A layer's plan, with all that it depends on. It must not refer to the layer, or keep it alive."""

    def __init__(self, root: Model) -> None:
        copied = detached_copy(root)
        self.plan, self._device, self._structure = _make_plan(copied), device_of(root), Structure(root)
        pays = replay_pays(copied, self.plan)
        self._replays = MatrixReplays(copied, functools.partial(_make_plan, copied)) if pays else None

    def fits(self, root: Model) -> bool:
        return self._device is device_of(root) and self._structure.is_that_of(root)

    def run(self, X: Value, is_train: bool) -> Result:
        if self._replays and not is_train and (Y := self._replays.predict(self._device, X)) is not None:
            return Y, self.plan.backprop_after_prediction(X)
        return self.plan.run(X, is_train)


def plan_for(node: Model) -> Plan:
    """The plan for the calling thread's card, which `on_card_of` makes the right one."""
    is_worth_keeping = kind_of(node) is CHAIN and CURRENT.recorder is None
    return remembered_plan(node).plan if is_worth_keeping else _make_plan(node)


def remembered_plan(node: Model) -> _RememberedPlan:
    plans, key = record_of(node).plans, weak_key_of(node)
    remembered = plans.get(key)
    if remembered is None or not remembered.fits(node):
        remembered = plans[key] = _RememberedPlan(node)
    return remembered


def forget_plan(node: Model) -> None:
    record_of(node).plans.pop(weak_key_of(node), None)


def in_sequence(node: Model) -> list[Model]:
    """The layers that a call runs one after another."""
    kind = kind_of(node)
    if kind is not CHAIN and kind is not RESIZABLE:
        return [node]
    return [leaf for layer in node.layers for leaf in in_sequence(layer)]


def kind_at(nodes: Sequence[Model], i: int) -> Forward | None:
    return kind_of(nodes[i]) if i < len(nodes) else None


def _make_plan(node: Model) -> Plan:
    nodes, steps = in_sequence(node), []
    while nodes:
        steps.append(_first_step(nodes))
        nodes = nodes[len(steps[-1].nodes) :]
    return Plan(steps)


def _first_step(nodes: Sequence[Model]) -> Step:
    node, replacement = nodes[0], replacement_of(nodes[0])
    if not isinstance(node.ops, KernelMethods):
        return Unfused(node, f"its backend is {node.ops.name}")
    if replacement is None:
        return Unfused(node, "it has no fused form")
    if not is_fusable(node):
        return Unfused(node, "its parameters are behind a proxy")
    rule = replacement.rule
    return Unfused(node, rule) if isinstance(rule, str) else rule.match(nodes)
