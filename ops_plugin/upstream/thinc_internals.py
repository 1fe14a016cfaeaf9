"""Every use of the private fields of thinc's `Model` and shims. Some stand in for slower public methods."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from thinc.backends import Ops
from thinc.model import Model
from thinc.shims import Shim

from ..device.array_types import Array

# A layer's forward function: (model, X, is_train) gives (Y, backprop).
Forward = Callable[..., tuple[Any, Callable[[Any], Any]]]

forward_of: Callable[[Model], Forward] = attrgetter("_func")
# What a plan depends on in one layer. The last three are containers that thinc changes in place.
structure_of: Callable[[Model], tuple[object, ...]] = attrgetter(
    "_func", "ops", "_params.proxy", "_layers", "_attrs", "_dims"
)
# The same for a layer that we do not know, whose attributes are its own business.
outline_of: Callable[[Model], tuple[object, ...]] = attrgetter("_func", "ops", "_params.proxy", "_layers")
# A Model cannot be weakly referenced. Its store of parameters can, and lives exactly as long.
weak_key_of: Callable[[Model], object] = attrgetter("_params")
# The `torch.nn.Module` of a PyTorch shim.
module_of: Callable[[Shim], Any] = attrgetter("_model")
# Whether a PyTorch shim's scaled gradients have overflowed since its last step.
has_overflowed: Callable[[Shim], bool] = attrgetter("_grad_scaler.found_inf")


def thinc_forward(module: str) -> Forward:
    return import_module(f"thinc.layers.{module}").forward


def snapshot(structure: tuple[object, ...]) -> tuple[object, ...]:
    """A result of `structure_of` or `outline_of` that later changes to the layer leave alone."""
    return (*structure[:3], *map(_copy_with_settings, structure[3:]))


def _copy_with_settings(container: object) -> object:
    """An attribute that is a list or a dict, such as an extractor's columns, may be edited in place too."""
    if not isinstance(container, dict):
        return copy(container)
    return {key: copy(value) if type(value) in (list, dict) else value for key, value in container.items()}


def has_proxy(node: Model) -> bool:
    """Whether the layer's parameters live elsewhere, as in distributed training."""
    return node._params.proxy is not None


def stored_parameter(node: Model, name: str) -> Array:
    """`get_param` in one call rather than three, for a layer that has no proxy."""
    value: Any = node._params._params.get((node.id, name))
    return node.get_param(name) if value is None else value  # type: ignore[return-value]


def parameter_reader(parameters: Sequence[tuple[Model, str]]) -> Callable[[], list[Any]]:
    """A function that gives the present values of many parameters quickly, and None for those with none."""
    places = [(node._params._params, (node.id, name)) for node, name in parameters]
    return lambda: [store.get(key) for store, key in places]


def stored_gradient(node: Model, name: str) -> Array | None:
    gradient: Any = node._params._grads.get((node.id, name))
    return gradient


def stored_gradients(nodes: Sequence[Model]) -> list[tuple[Model, tuple[int, str], Any, Any]]:
    """For each parameter that has a gradient: its layer, its key in an optimizer, its value, and that."""
    return [
        (node, key, node._params._params[key], gradient)
        for node in nodes
        for name in node._has_params
        if (gradient := node._params._grads.get(key := (node.id, name))) is not None
    ]


def _all_layers(model: Model) -> list[Model]:
    """In the order of `walk`, but a layer that is shared comes more than once."""
    nodes = [model]
    for node in nodes:
        nodes += node._layers
    return nodes


def layers_with_state(model: Model) -> list[Model]:
    """The layers that have parameters or shims, in the order of `walk`."""
    return list(dict.fromkeys([node for node in _all_layers(model) if node._has_params or node._shims]))


def set_dropout_rate(model: Model, rate: float) -> None:
    """thinc's function of this name takes four times as long."""
    for node in _all_layers(model):
        if "dropout_rate" in node._attrs:
            node._attrs["dropout_rate"] = rate


def move_to_backend(node: Model, ops: Ops) -> None:
    node._to_ops(ops)


def with_attributes(node: Model, **attributes: object) -> Model:
    """A shallow copy of the layer that has other attributes, and shares all else with it."""
    copied = copy(node)
    copied._attrs = {**node.attrs, **attributes}
    return copied


def with_only_parameters(shim: Shim, parameters: Sequence[tuple[str, object]]) -> Shim:
    """A copy of a PyTorch shim, whose `finish_update` steps only these and updates the shared scaler."""
    copied = copy(shim)
    copied._model = SimpleNamespace(named_parameters=lambda: parameters)
    return copied


def detached_copy(node: Model) -> Model:
    """A copy that shares the layer's parameters, attributes and sublayers, but does not keep it alive."""
    copied = copy(node)
    copied._params = copy(node._params)
    # The default `init` refers to its layer.
    del copied.init
    # A subclass's own fields, such as what a listener has received, go on changing.
    if hasattr(node, "__dict__"):
        copied.__dict__ = node.__dict__  # type: ignore[misc]
    return copied


def with_sublayers_done(node: Model, results: Sequence[tuple[object, Callable[[Any], Any]]]) -> Model:
    """A shallow copy of the layer whose first sublayers do no work, but give these outputs and backprops."""
    copied, done = copy(node), [_answering(*pair) for pair in zip(node.layers, results, strict=False)]
    stand_ins: Mapping[Model | None, Model] = dict(zip(node.layers, done, strict=False))
    copied._layers = [*done, *node.layers[len(done) :]]
    copied._refs = {name: stand_ins.get(target, target) for name, target in node._refs.items()}
    return copied


def _answering(layer: Model, result: tuple[object, Callable[[Any], Any]]) -> Model:
    copied = copy(layer)
    copied.replace_callbacks(lambda model, X, is_train: result)
    return copied
