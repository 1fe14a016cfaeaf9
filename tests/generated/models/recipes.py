"""A model as plain data, which can be printed, and built any number of times with the same weights."""

from collections import Counter
from typing import NamedTuple

import thinc.api
from thinc.api import Model, get_current_ops
from thinc.layers.resizable import resize_linear_weighted

from ops_plugin.layers import group_norm, prelu, stateless

from . import unknown
from .values import N_IDS


class Recipe(NamedTuple):
    name: str  # One of thinc's layers, or one of `unknown.FUNCTIONS`.
    layers: tuple["Recipe", ...] = ()
    arguments: tuple = ()
    # Recipes with one tag are one layer, unless `is_tied` makes this one a new layer with that one's arrays.
    tag: int | None = None
    is_tied: bool = False

    def walk(self):
        yield self
        for layer in self.layers:
            yield from layer.walk()


def describe(recipe, shared_tags=None):
    if shared_tags is None:
        uses = Counter(part.tag for part in recipe.walk())
        shared_tags = {tag for tag, count in uses.items() if tag is not None and count > 1}
    parts = [describe(layer, shared_tags) for layer in recipe.layers] + list(map(repr, recipe.arguments))
    mark = f" {'tied to ' * recipe.is_tied}#{recipe.tag}" if recipe.tag in shared_tags else ""
    return f"{recipe.name}({', '.join(parts)}){mark}"


def parameters(model):
    return [(node, name) for node in model.walk() for name in node.param_names]


def _attention(width, key_transform=None):
    if key_transform is None:
        model = thinc.api.ParametricAttention(width)
    else:
        model = thinc.api.ParametricAttention_v2(key_transform=key_transform, nO=width)
    model.set_param("Q", model.ops.alloc1f(width))
    return model


def _disabled_dropout():
    model = thinc.api.Dropout(0.5)
    model.attrs["is_enabled"] = False
    return model


def _softmax(nO, nI, normalize, temperature):
    return thinc.api.Softmax_v2(nO, nI, normalize_outputs=normalize, temperature=temperature)


# The rest of thinc's constructors take their layers and then their arguments.
_CONSTRUCTORS = {
    "Embed": lambda width, column: thinc.api.Embed(width, N_IDS, column=column),
    "GroupNorm": group_norm.GroupNorm,
    "HashEmbed": lambda width, column: thinc.api.HashEmbed(width, N_IDS, seed=3, column=column),
    "LSTM": lambda nO, nI, bi, depth: thinc.api.LSTM(nO, nI, bi=bi, depth=depth),
    "ParametricAttention": _attention,
    "ParametricAttention_v2": lambda layer, width: _attention(width, layer),
    "PReLU": prelu.PReLU,
    "Softmax_v2": _softmax,
    "disabled_dropout": _disabled_dropout,
    "resizable": lambda layer: thinc.api.resizable(layer, resize_linear_weighted),
    "with_cpu": lambda layer: thinc.api.with_cpu(layer, get_current_ops()),
    "with_getitem": lambda layer, index: thinc.api.with_getitem(index, layer),
}


class Built(NamedTuple):
    model: Model
    calls: Counter  # Of the unknown layers.


def build(recipe, noise):
    """On the current backend, with weights from `noise`."""
    calls, tagged, ties = Counter(), {}, []

    def construct(recipe):
        if recipe.tag in tagged and not recipe.is_tied:
            return tagged[recipe.tag]
        if recipe.name in unknown.FUNCTIONS:
            return unknown.unknown_layer(recipe.name, recipe.arguments, calls)
        home = stateless if hasattr(stateless, recipe.name) else thinc.api
        constructor = _CONSTRUCTORS.get(recipe.name) or getattr(home, recipe.name)
        model = constructor(*map(construct, recipe.layers), *recipe.arguments)
        if recipe.is_tied:
            ties.append((model.initialize(), tagged[recipe.tag]))
        elif recipe.tag is not None:
            tagged[recipe.tag] = model.initialize()
        return model

    model = construct(recipe)
    _randomize(model, noise)
    for layer, source in ties:
        for (node, name), (original, _) in zip(parameters(layer), parameters(source), strict=True):
            node.set_param(name, original.get_param(name))
    return Built(model, calls)


def _randomize(model, noise):
    """Weights that start at zero or one would hide mistakes. These keep the activations near one."""
    for node, name in parameters(model):
        shape = node.get_param(name).shape
        spread = shape[-1] ** -0.5 if name in ("W", "Q") else 0.3
        node.set_param(name, node.ops.asarray(noise(shape, mean=float(name == "G"), spread=spread)))
