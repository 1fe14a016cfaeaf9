"""thinc's and spaCy's own layers give on our backend, with no `accelerate`, what they give on NumpyOps."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from thinc.api import (
    LSTM,
    MultiSoftmax,
    NumpyOps,
    Padded,
    Ragged,
    registry,
    use_ops,
    with_padded,
)
from upstream_layers import EXAMPLES, LEFT_OUT, WIDTH, matrices, matrix

import ops_plugin

CPU = NumpyOps()


def map_arrays(function, value):
    """The same structure, with `function` applied to each array of floats."""
    if isinstance(value, Ragged):
        return Ragged(map_arrays(function, value.dataXd), value.lengths)
    if isinstance(value, Padded):
        return dataclasses.replace(value, data=function(value.data))
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, item) for item in value)
    return function(value) if value.dtype.kind == "f" else value


def host_arrays(ops, value):
    """A copy of each array in a structure."""
    if isinstance(value, Ragged):
        return host_arrays(ops, [value.dataXd, value.lengths])
    if isinstance(value, Padded):
        return host_arrays(ops, [value.data, value.size_at_t, value.lengths, value.indices])
    if isinstance(value, list | tuple):
        return [array for item in value for array in host_arrays(ops, item)]
    return [ops.to_numpy(value).copy()] if hasattr(value, "dtype") else []


def parameters(model):
    return [(node, name) for node in model.walk() for name in node.param_names]


def randomize(model):
    """Many layers start with weights of zero, which would hide a difference."""
    rng = np.random.default_rng(0)
    for node, name in parameters(model):
        node.set_param(name, node.ops.asarray(rng.normal(size=node.get_param(name).shape).astype("float32")))
    return model


def outcome(ops, name):
    """The prediction, the training output, the gradients, and the input afterwards."""
    example, rng = EXAMPLES[name], np.random.default_rng(1)
    with use_ops(ops.name):
        X = example.make_input(ops)
        model = randomize(example.build(registry.layers.get(name)).initialize(X=X))
        found = {"prediction": host_arrays(ops, model.predict(X))}
        Y, backprop = model.begin_update(X)
        found["output"] = host_arrays(ops, Y)
        if not example.forward_only:
            dY = map_arrays(lambda y: ops.asarray(rng.normal(size=y.shape).astype("float32")), Y)
            found["dX"] = host_arrays(ops, backprop(dY))
            found["gradients"] = host_arrays(ops, [node.get_grad(each) for node, each in parameters(model)])
    return found | {"input": host_arrays(ops, X)}


def assert_same(actual, expected, what=""):
    for ours, stock in zip(actual, expected, strict=True):
        assert ours.shape == stock.shape, what
        if stock.dtype.kind == "f":
            assert ours.dtype == stock.dtype, what
            # Sums are taken in another order, so the error goes by the size of the terms.
            assert_allclose(ours, stock, rtol=0, atol=1e-5 * np.abs(stock).max(initial=1), err_msg=what)
        else:
            assert_array_equal(ours, stock, err_msg=what)


def test_every_registered_layer_is_compared_or_left_out_with_a_reason():
    layers = registry.layers.get_all()
    # spacy-transformers registers a layer too, once any test has imported it.
    packages = "thinc.", "spacy.", "spacy_legacy."
    registered = {name for name in layers if layers[name].__module__.startswith(packages)}
    assert registered == EXAMPLES.keys() ^ LEFT_OUT.keys()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_layer_gives_what_it_gives_on_numpy(ops, name):
    ours, stock = outcome(ops, name), outcome(CPU, name)
    assert stock["prediction"]
    for what in stock:
        assert_same(ours[what], stock[what], what)


def multisoftmax():
    return randomize(MultiSoftmax((2, 3), WIDTH).initialize())


def assert_gives_stock_logits(model):
    with use_ops("numpy"):
        expected = multisoftmax().predict(matrix(CPU))
    assert expected.min() < 0, "thinc's MultiSoftmax now gives probabilities: see ops/softmax.py"
    assert_same(host_arrays(model.ops, model.predict(matrix(model.ops))), [expected])


def test_multisoftmax_after_activate(ops):
    try:
        ops_plugin.activate("gpu" if ops.device_type == "gpu" else "emulator")
        assert_gives_stock_logits(multisoftmax())
    finally:
        ops_plugin.deactivate()


def test_multisoftmax_that_was_built_on_the_cpu(ops):
    with use_ops("numpy"):
        model = multisoftmax()
    model._to_ops(ops)  # This is all that `to_gpu` does.
    assert_gives_stock_logits(model)


def test_an_lstm_runs_on_a_list(ops):
    def run(ops):
        with use_ops(ops.name):
            model = randomize(with_padded(LSTM(8, WIDTH)).initialize())
            predictions = host_arrays(ops, model.predict(matrices(ops)))
            Ys, backprop = model.begin_update(matrices(ops))
            return model, predictions, host_arrays(ops, backprop(Ys))

    (_, predictions, dXs), (stock, expected, _) = run(ops), run(CPU)
    assert_same(predictions, expected)

    # The gradients of NumpyOps are wrong, so the slope of its loss along one direction stands in for them.
    def loss(step):
        moved = [X + np.float32(step) * dX for X, dX in zip(matrices(CPU), dXs, strict=True)]
        return sum((Y.astype("float64") ** 2).sum() / 2 for Y in stock.predict(moved))

    squares = sum((dX**2).sum() for dX in dXs)
    step = 1e-2 / np.sqrt(squares)
    assert (loss(step) - loss(-step)) / (2 * step) == pytest.approx(squares, rel=1e-2)


class DeviceScalar:
    """Like CuPy's arrays of no dimensions, this converts to an int but is no index."""

    shape, dtype = (), np.dtype("int64")

    def __int__(self):
        return 3

    def __array__(self, *arguments, **options):
        raise TypeError("NumPy cannot read the device")


@pytest.mark.parametrize("make_size", [lambda ops: ops.asarray1i([1, 2]).sum(), lambda ops: DeviceScalar()])
def test_a_size_may_be_a_scalar_on_the_device(ops, make_size):
    three, X = make_size(ops), matrix(ops, 6)
    assert_array_equal(ops.to_numpy(ops.alloc2f(three, 2)), np.zeros((3, 2)))
    assert ops.alloc(three, dtype="int32", zeros=False).shape == (3,)
    assert ops.reshape2f(X, three, -1).shape == (3, 2 * WIDTH)
    assert ops.get_dropout_mask((three, 2), 0.5).shape == (3, 2)
    assert ops.position_encode(three, 4).shape == (3, 4)
    assert [len(part) for part in ops.unflatten(X, [three, three])] == [3, 3]


def test_a_size_that_is_no_whole_number_is_refused(ops):
    with pytest.raises(TypeError, match="shape must be a whole number"):
        ops.alloc2f(ops.asarray1f([2.5]).sum(), 2)
