"""A step does the work of one layer or of several in a row, and a plan is steps in sequence."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from thinc.model import Model

from ..device.errors import add_memory_advice
from ..device.recorder import refuse_to_record
from ..upstream.thinc_internals import Forward, thinc_forward, with_sublayers_done
from .batch import Batch, Form
from .exchange import Value, adopt, export
from .record import device_of, is_fusable, own_forward, record_of

Backprop = Callable[[Value], Value]
# An output and its backprop. Both may take and give a `Batch`.
Result = tuple[Value, Backprop]
_DISH, _LINEAR = map(thinc_forward, ("dish", "linear"))


class Note(NamedTuple):
    """What `explain` says of one layer."""

    layer: Model
    obstacle: str | None  # why it is not fused
    manner: str | None = None  # how it is fused, where that is worth saying


def no_backprop(dY: Value) -> Value:
    """What a step without parts gives in prediction, where `Plan` takes care of the backward pass."""
    raise RuntimeError("this step kept nothing for a backward pass")


class Step(ABC):
    """The work of `nodes`, which are layers that run one after another."""

    # The plans that `run` leaves some of its work to.
    parts: Sequence["Plan"] = ()
    # The form of the output, where that is not the form of the input.
    gives: Form | None = None
    # Whether the layer's own function is unable to run on the device.
    is_only_way: ClassVar[bool] = False
    # Whether the step beats the layer's own function even with no other step beside it.
    gains_alone: ClassVar[bool] = True
    # Whether the layer gives back its input when it predicts.
    is_idle_in_prediction: ClassVar[bool] = False
    # Whether its own work in prediction depends on the input only through its shape and a recorder's inputs.
    # Rows of padding, whatever they hold, must change no other row beyond the step's `reach`.
    records: ClassVar[bool] = False

    def __init__(self, nodes: Sequence[Model]) -> None:
        self.nodes, self.node = nodes, nodes[0]
        self.device, self.tf32 = device_of(self.node), record_of(self.node).tf32

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> "Step":
        """The step that starts at the first of these layers. It is `Unfused` if they do not fit."""
        return cls(nodes[:1])

    @abstractmethod
    def takes(self, X: Value, is_train: bool) -> bool:
        """Whether `run` can do its work on this input, with the weights as they are. Runs nothing."""

    @abstractmethod
    def run(self, X: Value, is_train: bool) -> Result:
        """Finishes the work whatever its parts give, so that no layer ever runs twice."""

    def run_unfused(self, X: Value, is_train: bool) -> Result:
        """Runs the layers' own functions, for an input that the step does not take."""
        refuse_to_record()
        X, backprops = export(X), []
        for node in self.nodes:
            X, backprop = unfused_forward(node)(node, X, is_train=is_train)
            backprops.append(backprop)
        return X, lambda dY: _backprop_in_turn(backprops, export(dY))

    @property
    def is_fused(self) -> bool:
        """Whether we know every layer beneath, and so know that none of them has side effects."""
        return all(part.is_fused for part in self.parts)

    @property
    def is_recordable(self) -> bool:
        return self.records and all(part.is_recordable for part in self.parts)

    @property
    def makes_new_rows(self) -> bool:
        """Whether the output is sure not to be the input's own memory."""
        return not self.parts or any(part.makes_new_rows for part in self.parts)

    def reach(self, form: Form | None) -> float:
        """How many rows of a neighbouring doc can affect a row's result, for input of this form."""
        return max([part.reach(form) for part in self.parts], default=0)

    def describe(self) -> Iterator[Note]:
        if self.parts:
            for part in self.parts:
                yield from part.describe()
        else:
            yield from (Note(leaf, None) for node in self.nodes for leaf in node.walk() if not leaf.layers)


class Unfused(Step):
    """A layer that runs its own function. Layers that we know beneath it still make plans of their own."""

    def __init__(self, node: Model, obstacle: str) -> None:
        self.nodes, self.node, self.obstacle = [node], node, obstacle

    def takes(self, X: Value, is_train: bool) -> bool:
        return True

    def run(self, X: Value, is_train: bool) -> Result:
        if is_fusable(self.node):
            return self.run_unfused(X, is_train)
        Y, backprop = self.node(export(X), is_train)
        return Y, lambda dY: backprop(export(dY))

    @property
    def is_fused(self) -> bool:
        return False

    def reach(self, form: Form | None) -> float:
        return math.inf

    def describe(self) -> Iterator[Note]:
        yield Note(self.node, self.obstacle)


class Plan:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.is_fused = all(step.is_fused for step in steps)
        self.gives = next((step.gives for step in reversed(steps) if step.gives), None)

    def run(self, X: Value, is_train: bool) -> Result:
        try:
            if is_train or not self.is_fused:
                return self._run_and_record(X, is_train)
            Y = X
            for step in self.steps:
                Y = _run_step(step, Y, False)[0]
            return Y, self.backprop_after_prediction(X)
        except (MemoryError, RuntimeError) as error:
            add_memory_advice(error)
            raise

    def backprop_after_prediction(self, X: Value) -> Backprop:
        return partial(_backprop_after_prediction, self.steps, X)

    def _run_and_record(self, X: Value, is_train: bool) -> Result:
        backprops: list[Backprop] = []
        for step in self.steps:
            Y, backprop = _run_step(step, X, is_train)
            if not is_train and step.is_fused:
                backprop = partial(_backprop_after_prediction, [step], X)
            backprops.append(backprop)
            X = Y
        return X, partial(_backprop_in_turn, backprops)

    @property
    def makes_new_rows(self) -> bool:
        return any(step.makes_new_rows for step in self.steps)

    @property
    def is_recordable(self) -> bool:
        return self.is_fused and all(step.is_recordable for step in self.steps)

    @cached_property
    def keeps_docs_apart(self) -> bool:
        """Whether a doc gets the same result whatever else is in its batch."""
        return self.reach(None) == 0

    def reach(self, form: Form | None) -> float:
        total = 0.0
        for step in self.steps:
            total += step.reach(form)
            form = step.gives or form
        return total

    def describe(self) -> Iterator[Note]:
        for step in self.steps:
            yield from step.describe()


def _run_step(step: Step, X: Value, is_train: bool) -> Result:
    if type(step) is not Unfused and (type(X) is not Batch or X.device is not step.device):
        X = adopt(step.device, X)
    return step.run(X, is_train) if step.takes(X, is_train) else step.run_unfused(X, is_train)


def _backprop_after_prediction(steps: Sequence[Step], X: Value, dY: Value) -> Value:
    """thinc allows this, though hardly anyone asks. Fused steps kept nothing, so their layers run again."""
    backprops = []
    for step in steps:
        X, backprop = step.run(X, True) if step.is_only_way else step.run_unfused(X, False)
        backprops.append(backprop)
    return _backprop_in_turn(backprops, dY)


def _backprop_in_turn(backprops: Sequence[Backprop], dY: Value) -> Value:
    for backprop in reversed(backprops):
        dY = backprop(dY)
    return dY


def finish_in_own_forward(node: Model, X: Value, results: Sequence[Result], is_train: bool) -> Result:
    """Leaves the rest to a layer's own function, once its sublayers have given what no kernel takes."""
    done = with_sublayers_done(node, [(export(Y), partial(_exporting, backprop)) for Y, backprop in results])
    Y, backprop = own_forward(node)(done, export(X), is_train=is_train)
    return Y, lambda dY: backprop(export(dY))


def _exporting(backprop: Backprop, dY: Value) -> Value:
    return export(backprop(dY))


def unfused_forward(node: Model) -> Forward:
    """For an input that no step takes.

    thinc's Dish takes its slope at the layer's input. An accelerated one always takes it at the product.
    """
    forward = own_forward(node)
    return _dish if forward is _DISH else forward


def _dish(node: Model, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
    Z, backprop_product = _LINEAR(node, X, is_train)
    return node.ops.dish(Z), lambda dY: backprop_product(node.ops.backprop_dish(dY, Z))
