"""Turns a tree of layers into steps, and runs them.

Each layer that we know gets a `Fused` in place of its forward function, and is otherwise untouched. A call
flattens the chains beneath it, and matches runs of layers against patterns. Users may resize, replace or move
layers at any time, so each call checks that the tree is still as it was planned.
"""

import functools
from collections.abc import Callable, Sequence
from copy import copy
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple

from thinc.backends import get_current_ops
from thinc.model import Model

from ..device.base import Device
from ..device.errors import add_memory_advice
from ..ops.support.base import KernelMethods
from .batch import export

# An output, and in training its backprop. Both may take and give a `Batch`.
Result = tuple[Any, Any]


class Step(NamedTuple):
    nodes: Sequence[Model]
    # Gives None for input that it does not take. The layers' own functions then run in turn.
    run: Callable[[Any, bool], Result | None] | None
    # The steps that `run` calls, if it leaves some work to others.
    parts: Sequence["Step"] = ()
    # Why there is no `run`.
    obstacle: str = ""


# Given layers in sequence and a place among them, the step that starts there, or why there is none.
Matcher = Callable[[Sequence[Model], int], Step | str]


def thinc_forward(module: str) -> Callable[..., Any]:
    return import_module(f"thinc.layers.{module}").forward


CHAIN, RESIZABLE, SPARSE_LINEAR = map(thinc_forward, ("chain", "resizable", "sparselinear"))


class Fused:
    """Stands in for a layer's forward function. `match` is None if it only calls its layers in turn."""

    def __init__(self, original: Callable[..., Any], match: Matcher | None, tf32: bool) -> None:
        functools.update_wrapper(self, original)
        self.original, self.match, self.tf32 = original, match, tf32

    def __reduce__(self) -> tuple[Any, ...]:
        return Fused, (self.original, self.match, self.tf32)

    def __call__(self, model: Model, X: Any, is_train: bool) -> Result:
        if self.original is SPARSE_LINEAR and isinstance(model.ops, KernelMethods):
            # Even under a wrapper, since thinc's own function cannot read weights on the device.
            return self.match([model], 0).run(X, is_train)  # type: ignore[misc, union-attr, return-value]
        # A wrapper such as with_debug calls the function that it replaced.
        if model._func is not self or not kind_of(model):
            return self.original(model, X, is_train=is_train)
        Y, backprop = run_layer(model, X, is_train)
        if not is_train:
            # Nothing was kept for a backward pass, which thinc allows all the same.
            return export(Y), lambda dY: self.original(model, X, is_train=False)[1](dY)
        return export(Y), lambda dY: export(backprop(dY))


def original_of(node: Model) -> Callable[..., Any]:
    return node._func.original if type(node._func) is Fused else node._func


def kind_of(node: Model) -> Callable[..., Any] | None:
    """The layer's own forward function, if the layer can be fused where it is now."""
    forward = node._func
    if type(forward) is Fused and isinstance(node.ops, KernelMethods) and node._params.proxy is None:
        return forward.original
    return None


def kind_at(nodes: Sequence[Model], i: int) -> Callable[..., Any] | None:
    return kind_of(nodes[i]) if i < len(nodes) else None


def device_of(node: Model) -> Device:
    return node.ops._device  # type: ignore[attr-defined]


def uses_tf32(node: Model) -> bool:
    return node._func.tf32  # type: ignore[attr-defined]


def in_sequence(node: Model) -> list[Model]:
    """The layers that a call runs one after another."""
    kind = kind_of(node)
    if kind is not CHAIN and kind is not RESIZABLE:
        return [node]
    return [leaf for layer in node._layers for leaf in in_sequence(layer)]


_PLAN = "ops_plugin_plan"
_read_structure = attrgetter("_func", "ops", "_params.proxy", "_layers", "_attrs", "_dims")


class _Remembered:
    """A chain's steps, with all that they depend on. It never refers to the chain: that is a cycle."""

    def __init__(self, chain: Model) -> None:
        self.steps, self._beneath = _match_all(chain), list(chain.walk())[1:]
        self._structure = [(*state[:3], *map(copy, state[3:])) for state in self._read(chain)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def _read(self, chain: Model) -> list[tuple[Any, ...]]:
        return [_read_structure(chain), *map(_read_structure, self._beneath)]

    def fits(self, chain: Model) -> bool:
        try:
            return self._read(chain) == self._structure
        except (ValueError, RuntimeError):  # An attribute that is an array was replaced.
            return False


def plan(node: Model) -> list[Step]:
    get_current_ops()  # moves a new thread to the active card
    if kind_of(node) is not CHAIN:
        return _match_all(node)
    # A Model has no room for it, and its attributes are saved and copied.
    store = vars(node._params)
    remembered = store.get(_PLAN)
    if remembered is None or not remembered.fits(node):
        remembered = store[_PLAN] = _Remembered(node)
    return remembered.steps


def forget_plan(node: Model) -> None:
    vars(node._params).pop(_PLAN, None)


def _match_all(node: Model) -> list[Step]:
    nodes, steps, i = in_sequence(node), [], 0
    while i < len(nodes):
        found = nodes[i]._func.match(nodes, i) if kind_of(nodes[i]) else _obstacle(nodes[i])  # type: ignore[attr-defined]
        steps.append(Step(nodes[i : i + 1], None, obstacle=found) if isinstance(found, str) else found)
        i += len(steps[-1].nodes)
    return steps


def _obstacle(node: Model) -> str:
    if not isinstance(node.ops, KernelMethods):
        return f"its backend is {node.ops.name}"
    return "its parameters are behind a proxy" if type(node._func) is Fused else "it has no fused form"


def run_layer(node: Model, X: Any, is_train: bool) -> Result:
    return run(plan(node), X, is_train)


def run(steps: Sequence[Step], X: Any, is_train: bool) -> Result:
    backprops = []
    for step in steps:
        try:
            X, backprop = (step.run and step.run(X, is_train)) or _run_unfused(step.nodes, X, is_train)
        except MemoryError as error:
            add_memory_advice(error)
            raise
        if is_train:
            backprops.append(backprop)
    return X, functools.partial(_backprop_all, backprops)


def _run_unfused(nodes: Sequence[Model], X: Any, is_train: bool) -> Result:
    X, backprops = export(X), []
    for node in nodes:
        X, backprop = original_of(node)(node, X, is_train=is_train) if kind_of(node) else node(X, is_train)
        if is_train:
            backprops.append(backprop)
    return X, lambda dY: _backprop_all(backprops, export(dY))


def _backprop_all(backprops: Sequence[Callable[[Any], Any]], dY: Any) -> Any:
    for backprop in reversed(backprops):
        dY = backprop(dY)
    return dY
