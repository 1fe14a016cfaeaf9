"""Fused steps leave the caller's memory, and the number of calls to each layer, as thinc does."""

import numpy as np
import pytest
from thinc.api import Dropout, Linear, Model, add, chain, concatenate, list2array, residual, with_array

from ops_plugin import accelerate, activate

from .compare import assert_close, counted, exercise, gradient_for, gradients, host, noise, place, randomize


def overwriting():
    def backprop(dY):
        dY *= 3
        return dY

    def forward(model, X, is_train):
        X *= 2
        return X, backprop

    return Model("overwriting", forward)


OVERWRITERS = {
    "add": lambda: with_array(add(Dropout(0.0), Linear(4, 4))),
    "residual": lambda: with_array(residual(add(Dropout(0.0), Linear(4, 4)))),
    "in place": lambda: with_array(chain(overwriting(), Linear(4, 4), overwriting())),
    "after joining": lambda: chain(list2array(), overwriting()),
}


@pytest.mark.parametrize("n_arrays", [1, 3])
@pytest.mark.parametrize("build", OVERWRITERS.values(), ids=OVERWRITERS)
def test_the_callers_arrays_are_not_overwritten(device, build, n_arrays):
    def run(prepare):
        model, rows = prepare(build()), noise(6, 4)
        for node in model.walk():
            if node.param_names:
                randomize(node.initialize())
        # Views of one matrix are what fused steps can use without a copy.
        X = list(model.ops.asarray(rows.copy()).reshape(n_arrays, -1, 4))
        predicted = host(model.predict(X))
        Y, backprop = model.begin_update(X)
        dY = gradient_for(model.ops, Y)
        sent = host(dY)
        dX = backprop(dY)
        np.testing.assert_array_equal(np.concatenate(host(X)), rows)
        if isinstance(dY, list):
            assert_close(host(dY), sent)
        return predicted, host(dX), gradients(model)

    expected = run(lambda model: model)
    activate(device)
    assert_close(run(accelerate), expected)


def test_the_input_may_be_reused_before_the_backward_pass(device):
    def run(prepare):
        model = prepare(randomize(with_array(Linear(4, 4)).initialize()))
        X = place(model.ops, [noise(3, 4)])
        Y, backprop = model.begin_update(X)
        X[0][...] = 0
        backprop(Y)
        return gradients(model)

    expected = run(lambda model: model)
    activate(device)
    assert_close(run(accelerate), expected)


def test_prediction_reads_adjacent_views_without_a_copy():
    ops = activate("emulator")
    model, X = accelerate(with_array(Linear(4, 4)).initialize()), ops.asarray(noise(6, 4))
    views, others = [X[:2], X[2:2], X[2:]], [X[2:], X[:2]]
    assert counted(lambda: model.predict(views)) == counted(lambda: model.predict(X)) == {"launches": 1}
    assert counted(lambda: model.predict(others)) == {"launches": 2}


def narrowing(calls):
    def forward(model, X, is_train):
        calls.append(is_train)
        return X.astype("float16"), lambda dY: dY.astype("float32")

    return Model("narrowing", forward)


@pytest.mark.parametrize(
    ("wrap", "X"),
    [
        (with_array, [noise(2, 4), noise(3, 4)]),
        (lambda layer: with_array(layer, pad=1), [noise(2, 4), noise(3, 4)]),
        (lambda layer: concatenate(layer, Linear(4, 4)), noise(3, 4)),
    ],
)
def test_a_layer_that_gives_float16_runs_once(device, wrap, X):
    expected_calls, calls = [], []
    expected = exercise(randomize(wrap(narrowing(expected_calls)).initialize()), X)
    activate(device)
    assert_close(exercise(accelerate(randomize(wrap(narrowing(calls)).initialize())), X), expected)
    assert calls == expected_calls == [False, True, True]


def test_backprop_after_prediction_runs_no_unknown_layer_again(device):
    ops, calls = activate(device), []
    model = accelerate(chain(Linear(4, 4), narrowing(calls), Linear(4, 4)).initialize())
    Y, backprop = model(ops.asarray(noise(3, 4)), is_train=False)
    assert backprop(Y).shape == (3, 4)
    assert calls == [False]


def test_fused_branches_with_float64_weights_are_finished_by_thinc(device):
    def run(prepare):
        model = prepare(randomize(concatenate(Linear(2, 4), Linear(3, 4)).initialize()))
        model.layers[0].set_param("W", model.layers[0].get_param("W").astype("float64"))
        results = exercise(model, noise(3, 4))
        assert results["Y"].dtype == "float64"
        return results

    activate(device)
    assert_close(run(accelerate), run(lambda model: model))
