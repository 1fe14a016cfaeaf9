"""A fused LSTM gives the output of NumpyOps and the gradients of PyTorch, with or without padding."""

from dataclasses import astuple, replace

import numpy as np
import pytest
from ops.lstm import by_torch
from thinc.api import (
    LSTM,
    Dropout,
    Linear,
    Model,
    NumpyOps,
    Padded,
    Ragged,
    chain,
    fix_random_seed,
    list2ragged,
    with_array2d,
    with_padded,
)

from ops_plugin import accelerate, activate, explain
from ops_plugin.fusion.planner import plan_for

from .compare import assert_close, counted, exercise, gradients, host, noise, place, randomize

CPU = NumpyOps()
WIDTH = 5
LENGTHS = (3, 0, 6, 1, 3, 2, 0)


def sequences(lengths=LENGTHS, width=WIDTH):
    return [noise(n, width, seed=i + 10 * width) for i, n in enumerate(lengths)]


def as_ragged(arrays):
    return Ragged(np.concatenate(arrays), np.array([len(array) for array in arrays], "int32"))


def place_padded(ops, padded):
    return Padded(*place(ops, astuple(padded)))


def build(make):
    return randomize(make().initialize())


def both_ways(**options):
    return LSTM(6, WIDTH, bi=True, depth=2, **options)


def expected_by_torch(lstm, Xs, dYs, mask=1):
    """The outputs, the inputs' gradients and the weights' gradient, from one sequence at a time."""
    params, (H0, C0) = host(lstm.get_param("LSTM")) * mask, host(lstm.get_param("HC0"))
    results = [
        by_torch({"params": params, "H0": H0, "C0": C0, "X": X, "size_at_t": np.ones(len(X), "int64")}, dY)
        if len(X)
        else (dY.astype("float64"), X.astype("float64"), 0)
        for X, dY in zip(Xs, dYs, strict=True)
    ]
    Ys, dXs, d_params = map(list, zip(*results, strict=True))
    return Ys, dXs, sum(d_params) * mask


@pytest.mark.parametrize("form", [list, as_ragged])
@pytest.mark.parametrize("lengths", [LENGTHS, (4,), (1, 1)], ids=str)
@pytest.mark.parametrize("make", [both_ways, lambda: LSTM(6, WIDTH)], ids=["both ways", "one way"])
def test_sequences(device, unfused, make, lengths, form):
    Xs, dYs = sequences(lengths), sequences(lengths, 6)
    on_cpu = build(lambda: with_padded(make())).predict(form(Xs))
    activate(device)
    model = accelerate(build(lambda: with_padded(make())))
    ops, lstm = model.ops, model.layers[0]
    _, dXs, d_params = expected_by_torch(lstm, Xs, dYs)
    assert_close(host(model.predict(place(ops, form(Xs)))), on_cpu)
    for n_updates in (1, 2):
        Y, backprop = model.begin_update(place(ops, form(Xs)))
        assert_close(host([Y, backprop(place(ops, form(dYs)))]), [on_cpu, form(dXs)])
        assert_close(host(lstm.get_grad("LSTM")), n_updates * d_params)
    assert not lstm.has_grad("HC0")
    assert not unfused


@pytest.mark.parametrize("prepare", [accelerate, lambda model: model], ids=["fused", "unaccelerated"])
def test_padding_is_never_read_and_comes_out_as_zeros(device, unfused, prepare):
    Xs, dYs = sequences(), sequences(width=6)
    X, dY = CPU.list2padded(Xs), CPU.list2padded(dYs)
    on_cpu = build(both_ways).predict(X)
    for padded in (X, dY):
        padded.data[padded.data == 0] = np.nan
    activate(device)
    model = prepare(build(both_ways))
    _, dXs, d_params = expected_by_torch(model, Xs, dYs)
    assert_close(host(astuple(model.predict(place_padded(model.ops, X)))), astuple(on_cpu))
    Y, backprop = model.begin_update(place_padded(model.ops, X))
    dX = backprop(place_padded(model.ops, dY))
    assert_close(host([astuple(Y), astuple(dX)]), [astuple(on_cpu), astuple(CPU.list2padded(dXs))])
    assert_close(host(model.get_grad("LSTM")), d_params)
    assert not unfused


def test_dropout_falls_on_the_weights(device):
    activate(device)
    model = accelerate(build(lambda: with_padded(both_ways(dropout=0.4))))
    ops, lstm, Xs, dYs = model.ops, model.layers[0], sequences(), sequences(width=6)
    fix_random_seed(0)
    mask = host(ops.get_dropout_mask(lstm.get_param("LSTM").shape, 0.4))
    Ys, dXs, d_params = expected_by_torch(lstm, Xs, dYs, mask)
    for n_updates in (1, 2):
        fix_random_seed(0)
        Y, backprop = model.begin_update(place(ops, Xs))
        assert_close(host([Y, backprop(place(ops, dYs))]), [Ys, dXs])
        assert_close(host(lstm.get_grad("LSTM")), n_updates * d_params)
    assert_close(host(model.predict(place(ops, Xs))), expected_by_torch(lstm, Xs, dYs)[0])


def test_dropout_after_an_lstm_masks_the_output_and_its_gradient_alike(device):
    activate(device)
    model = accelerate(build(lambda: with_padded(chain(both_ways(), Dropout(0.5)))))
    lstm, Xs, dYs = model.layers[0].layers[0], sequences(), sequences(width=6)
    Y, backprop = model.begin_update(place(model.ops, Xs))
    masks = [2 * (each != 0) for each in host(Y)]
    assert 0.5 < np.concatenate(masks).mean() < 1.5 and not np.concatenate(masks).all()
    Ys, dXs, _ = expected_by_torch(lstm, Xs, list(map(np.multiply, dYs, masks)))
    assert_close(host([Y, backprop(place(model.ops, dYs))]), [list(map(np.multiply, Ys, masks)), dXs])


def reordered():
    """A layer that we do not know, whose output and gradient have other sequences than its input."""

    def reverse_order(padded):
        return replace(padded, indices=len(padded.indices) - 1 - padded.indices)

    return Model("reordered", lambda model, X, is_train: (reverse_order(X), reverse_order))


INSIDES = {
    "two LSTMs": lambda: chain(both_ways(), Dropout(0.0), LSTM(4, 6)),
    "an LSTM and another layer": lambda: chain(both_ways(), with_array2d(Linear(4, 6))),
    "other sequences": lambda: chain(both_ways(), reordered()),
}


@pytest.mark.parametrize("form", [list, as_ragged])
@pytest.mark.parametrize("inside", INSIDES.values(), ids=INSIDES)
def test_any_inside_does_as_it_does_unaccelerated(device, inside, form):
    activate(device)
    plain, model = (build(lambda: with_padded(inside())) for _ in range(2))
    # The lengths read the same from either end, so that they still fit a Ragged that has been reordered.
    X = form(sequences((3, 0, 6, 0, 3)))
    assert_close(exercise(accelerate(model), X), exercise(plain, X))


def test_the_inside_gets_thincs_padded(device):
    activate(device)
    seen = []
    watcher = Model("watcher", lambda model, X, is_train: (seen.append(X) or X, None))
    accelerate(with_padded(watcher)).predict(place(watcher.ops, sequences()))
    for actual, expected in zip(host(astuple(seen[0])), astuple(CPU.list2padded(sequences())), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_only_empty_sequences(device):
    activate(device)
    model = accelerate(build(lambda: with_padded(both_ways())))
    Ys, backprop = model.begin_update(place(model.ops, sequences((0, 0))))
    assert [array.shape for array in (*Ys, *backprop(Ys))] == [(0, 6), (0, 6), (0, WIDTH), (0, WIDTH)]
    assert not any(gradient.any() for gradient in gradients(model).values())


def test_the_caller_may_overwrite_the_input_before_the_backward_pass(device):
    activate(device)
    model = accelerate(build(lambda: with_padded(both_ways())))
    Xs, dYs = sequences(), sequences(width=6)
    X = place(model.ops, as_ragged(Xs))
    Y, backprop = model.begin_update(X)
    X.data[...], Y.data[...] = 0, 0
    backprop(place(model.ops, as_ragged(dYs)))
    assert_close(host(model.layers[0].get_grad("LSTM")), expected_by_torch(model.layers[0], Xs, dYs)[2])


@pytest.mark.parametrize(
    "size_at_t, error",
    [([3, 1], IndexError), ([2, 1, 1], IndexError), ([1, 2], ValueError), ([2, -1], ValueError)],
)
def test_sizes_that_do_not_fit_the_data(device, size_at_t, error):
    activate(device)
    model = accelerate(build(both_ways))
    X = replace(CPU.list2padded(sequences((2, 1))), size_at_t=np.array(size_at_t, "int32"))
    with pytest.raises(error, match=r"size_at_t|lengths"):
        model.predict(place_padded(model.ops, X))


def test_rows_of_the_wrong_width(device):
    activate(device)
    model = accelerate(build(lambda: with_padded(both_ways())))
    with pytest.raises(ValueError, match="an LSTM of these shapes"):
        model(place(model.ops, sequences(width=WIDTH + 1)), is_train=False)


def counts_of_update(make, lengths):
    """Those of the forward pass and of the backward pass, for arrays that lie end to end."""
    activate("emulator")
    model = accelerate(build(make))
    X, results = model.ops.unflatten(place(model.ops, noise(sum(lengths), WIDTH)), lengths), []
    forward = counted(lambda: results.extend(model.begin_update(X)))
    return forward, counted(lambda: results[1](results[0]))


@pytest.mark.parametrize("lengths", [(2, 1), (9, 0, 3, 1, 1, 7, 4)], ids=str)
def test_lstms_alone_take_one_upload_and_no_wait(lengths):
    forward, backward = counts_of_update(lambda: with_padded(both_ways()), lengths)
    # The input is copied, and each layer has two products, a transposition and its steps.
    assert forward == {"launches": 1 + 2 * 4, "uploads": 1}
    # Each layer has its steps, six products and two launches for the biases.
    assert backward == {"launches": 2 * 9}


def test_a_ragged_from_a_list_takes_no_wait():
    counts = counts_of_update(lambda: chain(list2ragged(), with_padded(both_ways())), LENGTHS)
    assert counts[0]["waits"] == 0


@pytest.mark.parametrize("lengths", [(2, 1), (9, 0, 3, 1, 1, 7, 4)], ids=str)
def test_padding_takes_a_launch_each_way(lengths):
    identity = Model("identity", lambda model, X, is_train: (X, lambda dY: dY))
    assert counts_of_update(lambda: with_padded(identity), lengths) == (
        {"launches": 2, "uploads": 2},
        {"launches": 2},
    )


def test_an_lstm_on_a_padded_waits_once():
    activate("emulator")
    model = accelerate(build(both_ways))
    X, dY = (place_padded(model.ops, CPU.list2padded(sequences(width=width))) for width in (WIDTH, 6))
    counts = counted(lambda: model.begin_update(X)[1](dY))
    assert counts == {"launches": 4 + 2 * (4 + 9), "uploads": 1, "waits": 1}


def test_prediction_keeps_no_states(monkeypatch):
    activate("emulator")
    model = accelerate(build(lambda: with_padded(both_ways())))
    device, X, shapes = model.ops._device, place(model.ops, as_ragged(sequences())), []
    empty = device.empty
    monkeypatch.setattr(device, "empty", lambda shape, dtype: shapes.append(shape) or empty(shape, dtype))
    model.predict(X)
    # These are the outputs of the two layers.
    assert shapes.count((sum(LENGTHS), 6)) == 2


def test_it_is_explained_as_fused_and_keeps_docs_apart():
    activate("emulator")
    model = accelerate(build(lambda: with_padded(both_ways())))
    assert "fused: lstm" in explain(model)
    assert plan_for(model).keeps_docs_apart
