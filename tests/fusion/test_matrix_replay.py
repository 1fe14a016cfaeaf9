"""A plain model's replayed predictions are the very bits of its usual ones, and thinc's within rounding."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from thinc import api

import ops_plugin
from ops_plugin.fusion.matrix_replay import MatrixReplays
from ops_plugin.layers.stateless import LeakyReLU

from .compare import assert_close, host, noise, parameters, place, randomize

MODELS = {
    "perceptron": lambda: api.chain(api.Relu(9, dropout=0.2), api.Gelu(8, normalize=True), api.Softmax(3)),
    "branches": lambda: api.chain(
        api.concatenate(api.Linear(3), api.Maxout(5)),
        api.residual(api.chain(api.Mish(4, 8), api.Linear(8, 4))),
        api.add(api.Linear(2, 8), api.Sigmoid(2, 8)),
    ),
}
NOT_REPLAYED = {
    "shallow": lambda: api.chain(api.Relu(4), api.Softmax(3)),
    "rows see each other": lambda: api.chain(api.Relu(4), api.expand_window(1), api.Relu(4), api.Linear(2)),
    "an unknown layer": lambda: api.chain(api.Relu(4), api.with_debug(api.Relu(4)), api.Linear(2)),
}
INPUTS = [noise(rows, 6, seed=i) for i, rows in enumerate([5, 32, 1, 33, 40, 7, 64])]


def built(build):
    return randomize(build().initialize(X=api.get_current_ops().asarray(INPUTS[0])))


def accelerated(ops, build):
    ops_plugin.activate("emulator" if ops.name == "cuda-emulator" else "gpu")
    return ops_plugin.accelerate(built(build))


def predictions(ops, model):
    """All are kept on the device until the last is made."""
    return host([model.predict(place(ops, X)) for X in INPUTS])


def check_predictions(ops, model):
    found = predictions(ops, model)
    with mock.patch.object(MatrixReplays, "predict", return_value=None):
        assert [Y.tobytes() for Y in found] == [Y.tobytes() for Y in predictions(ops, model)]
    return found


@pytest.mark.parametrize("name", [*MODELS, *NOT_REPLAYED])
def test_predictions(ops, replays, name):
    build = (MODELS | NOT_REPLAYED)[name]
    expected = list(map(built(build).predict, INPUTS))
    assert_close(check_predictions(ops, accelerated(ops, build)), expected)
    assert len(replays) == (len(INPUTS) - 2 if name in MODELS else 0)


def test_a_replay_waits_for_nothing(emulator_ops):
    model, X = accelerated(emulator_ops, MODELS["perceptron"]), place(emulator_ops, INPUTS[0])
    predictions(emulator_ops, model)
    (counts := emulator_ops._device.counts).clear()
    model.predict(X)
    assert counts == {"replays": 1, "launches": 3}


def test_options_that_are_edited_in_place_are_noticed(ops, replays):
    def build():
        return api.chain(api.Relu(9), api.Linear(8), LeakyReLU(), api.Relu(8), api.Softmax(3))

    model = accelerated(ops, build)
    first = check_predictions(ops, model)[0]
    assert replays
    model.layers[2].attrs["options"]["slope"] = 0.5
    assert (check_predictions(ops, model)[0] != first).any()


def test_new_weights_and_layers_are_noticed(ops, replays):
    model = accelerated(ops, MODELS["perceptron"])
    first = check_predictions(ops, model)[0]
    with model.use_params({(node.id, name): -node.get_param(name) for node, name in parameters(model)}):
        assert (check_predictions(ops, model)[0] != first).any()
    assert (check_predictions(ops, model)[0] == first).all()
    model.layers[-1].attrs["softmax_temperature"] = 3.0
    replays.clear()
    assert (check_predictions(ops, model)[0] != first).any()
    assert replays


def test_views_threads_and_a_backward_pass(ops, replays):
    X, dY = noise(12, 7)[::2].T, noise(7, 3)
    expected, backprop = built(MODELS["perceptron"])(X, False)
    expected_gradient = backprop(dY)
    model, view = accelerated(ops, MODELS["perceptron"]), place(ops, noise(12, 7))[::2].T
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: model(view, False), range(9)))
    assert replays
    assert_close(host([Y for Y, _ in results]), [expected] * 9)
    assert_close(host(results[-1][1](place(ops, dY))), expected_gradient)


def test_deleting_the_model_frees_its_recordings(ops, replays):
    model = accelerated(ops, MODELS["perceptron"])
    predictions(ops, model)
    (plan,) = model._func.record.plans.values()
    cache = weakref.ref(plan._replays)
    del model, plan
    gc.collect()
    assert replays and cache() is None
