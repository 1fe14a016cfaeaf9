"""Gives models the same weights, and compares what they compute."""

import numpy as np
from thinc.api import Ragged

from ops_plugin.device.emulator.device import emulator

# Of an array's largest value. Sums of hundreds of float32 terms, through a dozen layers.
ROUNDING = 2e-5


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def walk(value, convert):
    if isinstance(value, Ragged):
        return Ragged(convert(value.dataXd), convert(value.lengths))
    if isinstance(value, dict):
        return {key: walk(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(walk(item, convert) for item in value)
    return convert(value) if hasattr(value, "shape") else value


def host(value):
    return walk(value, lambda array: array.get() if hasattr(array, "get") else np.array(array))


def place(ops, value):
    return walk(value, lambda array: ops.asarray(array.copy()))


def assert_close(actual, expected, where="result"):
    if isinstance(expected, Ragged):
        assert isinstance(actual, Ragged), where
        actual, expected = ([each.dataXd, each.lengths.tolist()] for each in (actual, expected))
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), where
        for key in expected:
            assert_close(actual[key], expected[key], f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert type(actual) is type(expected) and len(actual) == len(expected), where
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, f"{where}[{i}]")
    elif isinstance(expected, np.ndarray | float):
        assert np.shape(actual) == np.shape(expected), where
        if np.size(expected):
            tolerance = ROUNDING * np.abs(expected).max()
            np.testing.assert_allclose(actual, expected, 0, tolerance, equal_nan=False, err_msg=where)
    else:
        assert actual == expected, where


def parameters(model):
    return [(node, name) for node in model.walk() for name in node.param_names if node.has_param(name)]


def randomize(model):
    """Depends only on the shapes. Layers that start at zero or one would hide mistakes."""
    for i, (node, name) in enumerate(parameters(model)):
        shape = node.get_param(name).shape
        scale = shape[-1] ** -0.5 if name == "W" and len(shape) > 1 else 0.2
        node.set_param(name, node.ops.asarray(noise(*shape, seed=i) * scale + (name == "G")))
    return model


def weights(model):
    return {f"{i} {n.name} {name}": host(n.get_param(name)) for i, (n, name) in enumerate(parameters(model))}


def gradients(model):
    found = enumerate(parameters(model))
    return {f"{i} {n.name} {name}": host(n.get_grad(name)) for i, (n, name) in found if n.has_grad(name)}


def gradient_for(ops, Y):
    return walk(Y, lambda A: ops.asarray(noise(*A.shape, seed=A.size)) if A.dtype.kind == "f" else A)


def require_on(ops, array):
    assert isinstance(array, ops.xp.ndarray), f"a {type(array).__name__} came out of a model on {ops.name}"
    return array


def exercise(model, X):
    """Predicts, then trains twice, so that gradients have to add up."""
    predicted = model.predict(place(model.ops, X))
    walk(predicted, lambda array: require_on(model.ops, array))
    results = {"predicted": host(predicted)}
    for _ in range(2):
        Y, backprop = model.begin_update(place(model.ops, X))
        results["Y"] = host(Y)
        results["dX"] = host(backprop(gradient_for(model.ops, Y)))
    return results | gradients(model)


def counted(work):
    """What `work` asks of the emulator: launches, stray_launches, uploads and waits."""
    before = emulator().counts.copy()
    work()
    return emulator().counts - before
