"""Turns a layer and its input into cases: accelerated beside stock, predicting and training."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy
from thinc import api
from thinc.api import Model
from thinc.types import Ragged

import ops_plugin

from .records import Case, Data, Work, cross

DROP = 0.2
# Makes a model and its input.
Recipe = Callable[[Any, Data], tuple[Model, Any]]


def run(recipe: Recipe, is_train: bool, kind: Any, data: Data) -> Work:
    earlier = api.get_current_ops()
    api.set_current_ops(data.ops)
    try:
        model, X = recipe(kind, data)
        model.initialize()
    finally:
        api.set_current_ops(earlier)
    for node in model.walk():
        for name in node.param_names:
            shape = node.get_param(name).shape
            node.set_param(name, node.ops.asarray(data.floats(shape) / shape[-1] ** 0.5))
    if data.is_ours:
        ops_plugin.accelerate(model)
    if not is_train:
        return Work(partial(model.predict, X))
    dY = None

    def train() -> tuple:
        nonlocal dY
        Y, backprop = model.begin_update(X)
        if dY is None:
            dY = gradient_like(Y, data)
        return Y, backprop(dY), model

    dropping = [node for node in model.walk() if node.attrs.get("dropout_rate")]

    # thinc's gradient of Dish is wrong, so only that layer's output can be compared.
    n_compared = 1 if any(node.name == "dish" for node in model.walk()) else None

    def train_without_dropout() -> tuple:
        for node in dropping:
            node.attrs["dropout_rate"] = 0.0
        result = train()
        for node in dropping:
            node.attrs["dropout_rate"] = DROP
        return result[:n_compared]

    return Work(train, train_without_dropout if dropping or n_compared else None)


def gradient_like(Y: Any, data: Data) -> Any:
    if isinstance(Y, Ragged):
        return Ragged(data.floats(Y.data.shape), Y.lengths)
    if isinstance(Y, tuple) or (isinstance(Y, list) and isinstance(Y[0], list)):
        return type(Y)(gradient_like(part, data) for part in Y)
    if isinstance(Y, list):
        lengths = numpy.array([len(rows) for rows in Y])
        return data.split(data.floats((int(lengths.sum()), Y[0].shape[1])), lengths)
    return data.floats(Y.shape)


def cases(
    family: str,
    feed: Callable[..., tuple[Model, Any]],
    layers: Mapping[str, Callable[..., Model]],
    kinds: Mapping[str, Any],
    every: int = 1,
    **options: object,
) -> Iterator[Case]:
    """`feed` takes one of the layers' constructors, and is then a recipe."""
    for mode, is_train in (("predict", False), ("train", True)):
        builders = {
            f"{name}.{mode}": partial(run, partial(feed, make), is_train) for name, make in layers.items()
        }
        yield from cross(family, builders, kinds, every, is_layer=True, **options)
