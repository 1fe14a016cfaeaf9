"""The layers of thinc's own tutorials: dense layers, embeddings, dropout and the combinators."""

import numpy as np
import pytest
import torch
from thinc import api
from thinc.api import Linear, Ragged, Relu, chain, residual, with_array

from ops_plugin import accelerate, activate
from ops_plugin.layers.group_norm import GroupNorm
from ops_plugin.layers.prelu import PReLU
from ops_plugin.layers.stateless import ELU, LeakyReLU, Renorm, Softplus

from .compare import assert_close, counted, exercise, gradient_for, gradients, host, noise, place
from .test_layers import check, docs, ragged, ready

TOO_WIDE = 4099


def ids(*shape, dtype="int32", seed=0):
    return np.random.default_rng(seed).integers(0, 11, shape).astype(dtype)


def id_lists(*columns, lengths=(5, 0, 1, 9), dtype="int32"):
    return [ids(n, *columns, dtype=dtype, seed=n) for n in lengths]


def hashed(width=8, **options):
    return api.HashEmbed(width, 13, seed=1, **options)


def cnn_tagger():
    return with_array(chain(hashed(), api.expand_window(1), Relu(8, 24), Relu(8, 8), api.Softmax(5, 8)))


def attention_classifier():
    pool = chain(api.ParametricAttention(8), api.reduce_sum())
    return chain(
        api.list2ragged(), with_array(api.Embed(8, 11)), pool, residual(Relu(8, 8)), api.Softmax(4, 8)
    )


LAYERS = {
    **{
        layer.__name__: (lambda layer=layer: layer(8, 5, normalize=True, dropout=0.0), noise(9, 5))
        for layer in (Relu, api.Gelu, api.Swish, api.HardSwish, api.HardSwishMobilenet, api.HardTanh)
    },
    "clipped": (lambda: api.ClippedLinear(7, 5, slope=2, offset=0.1, min_val=-1, max_val=0.5), noise(9, 5)),
    "sigmoid": (lambda: api.Sigmoid(8, 5), noise(9, 5)),
    "too wide for a block": (lambda: chain(api.Gelu(TOO_WIDE, 3), api.Dropout(0.0)), noise(2, 3)),
    "multisoftmax": (lambda: api.MultiSoftmax((2, 3), 8), noise(9, 8)),
    "linear and activation": (lambda: chain(Linear(8, 5), ELU(0.5), api.LayerNorm(8)), noise(9, 5)),
    "activations alone": (lambda: chain(Softplus(2), api.softmax_activation(), api.Logistic()), noise(9, 5)),
    "prelu and renorm": (lambda: chain(PReLU(5), Renorm(1.0)), noise(9, 5)),
    "group norm": (lambda: GroupNorm(2, 8), noise(9, 8)),
    "group norm of sequences": (lambda: chain(api.list2ragged(), GroupNorm(2, 8)), docs(8, (3, 9))),
    "window": (lambda: api.expand_window(2), noise(9, 5)),
    "window of sequences": (lambda: api.expand_window(1), ragged(8)),
    "residual": (lambda: residual(with_array(chain(Relu(7, 8), Linear(8, 7)))), docs(8)),
    "add": (lambda: api.add(Linear(7, 8), api.Gelu(7, 8), api.Swish(7, 8)), noise(9, 8)),
    "clone": (lambda: api.clone(residual(Relu(8, 8)), 3), noise(9, 8)),
    "with_list": (lambda: api.with_list(with_array(Relu(8, 8), pad=1)), ragged(8)),
    "with_ragged": (lambda: api.with_ragged(api.expand_window(1)), docs(8)),
    "with_array2d": (lambda: api.with_array2d(Relu(8, 8)), docs(8)),
    "with_flatten": (lambda: api.with_flatten_v2(with_array(Relu(8, 8))), [docs(8), [], docs(8, [2])]),
    "embed": (lambda: api.Embed(7, 11), ids(30)),
    "embed from the end": (lambda: api.Embed(8, 11), ids(30, dtype="int64") - 11),
    "embed a column": (lambda: api.Embed(8, 11, column=1), ids(30, 3, dtype="uint64")),
    "hash": (lambda: hashed(7), ids(30, dtype="uint64")),
    "columns of lists": (
        lambda: with_array(api.concatenate(hashed(column=0), hashed(column=1))),
        id_lists(2),
    ),
    "sum of tables": (lambda: with_array(api.add(hashed(), api.Embed(8, 11)), pad=1), id_lists()),
    "ragged ids": (lambda: with_array(api.Embed(8, 11)), Ragged(ids(9), np.array([4, 5], "int32"))),
    "cnn tagger": (cnn_tagger, id_lists(dtype="uint64")),
    "attention classifier": (attention_classifier, id_lists()),
}


@pytest.mark.parametrize(("build", "X"), LAYERS.values(), ids=LAYERS)
def test_matches_thinc(device, build, X, unfused):
    check(device, build, X)
    assert not unfused


@pytest.mark.parametrize(("width", "dtype"), [(8, "float32"), (TOO_WIDE, "float32"), (8, "float64")])
def test_dish_has_its_true_gradient(device, width, dtype):
    ops, X, dY = activate(device), noise(3, 5).astype(dtype), noise(3, width)
    model = accelerate(ready(lambda: api.Dish(width, 5), X.astype("float32")))
    x, W, b = (
        torch.tensor(a, dtype=torch.float64, requires_grad=True)
        for a in host([X, *map(model.get_param, "Wb")])
    )
    z = x @ W.T + b
    (0.5 * z * (z / (1 + z * z).sqrt() + 1)).backward(torch.tensor(dY, dtype=torch.float64))
    dX = model.begin_update(ops.asarray(X))[1](ops.asarray(dY))
    assert_close([host(dX), *gradients(model).values()], [each.grad.numpy() for each in (x, W, b)])


def test_the_first_with_flatten_nests_its_gradient(device, unfused):
    def inner():
        return chain(api.list2ragged(), api.reduce_mean(), Linear(3, 8))

    items, dY = docs(8, [2, 3, 1]), noise(3, 3)
    Y, backprop = ready(inner, items).begin_update(items)
    dX, ops = backprop(dY), activate(device)
    model = accelerate(api.with_flatten(ready(inner, items)))
    nested, backprop = model.begin_update(place(ops, [items[:2], items[2:]]))
    assert_close(host([nested, backprop(place(ops, [dY[:2], dY[2:]]))]), [[Y[:2], Y[2:]], [dX[:2], dX[2:]]])
    assert not unfused


@pytest.mark.parametrize("X", [noise(333, 7), docs(8, [100, 0, 201]), ragged(7, (300, 1))], ids=type)
def test_dropout_alone_has_its_rate_and_one_mask_for_both_passes(device, X, unfused):
    def rows(value):
        value = host(value)
        return np.concatenate(value) if isinstance(value, list) else getattr(value, "dataXd", value)

    ops, rate = activate(device), 0.25
    model = accelerate(api.Dropout(rate))
    api.fix_random_seed(0)
    Y, backprop = model.begin_update(place(ops, X))
    mask, dY = (rows(Y) != 0) / np.float32(1 - rate), gradient_for(ops, Y)
    assert abs((mask == 0).mean() - rate) < 4 * (rate * (1 - rate) / mask.size) ** 0.5
    assert_close([rows(Y), rows(backprop(dY))], [rows(X) * mask, rows(dY) * mask])
    assert_close(host(model.predict(place(ops, X))), X)
    assert type(Y) is type(place(ops, X)) and not unfused


@pytest.mark.parametrize(
    "build", [lambda **options: api.Embed(40, 11, **options), lambda **o: hashed(40, **o)]
)
def test_an_embedding_drops_whole_columns_in_both_passes(device, build):
    X, dY = ids(20), noise(20, 40)
    reference = ready(build, X)
    clean, backprop_clean = reference.begin_update(X)
    ops = activate(device)
    model = accelerate(ready(lambda: build(dropout=0.5), X))
    api.fix_random_seed(0)
    Y, backprop = model.begin_update(ops.asarray(X))
    mask = np.float32(2) * host(Y).any(axis=0)
    assert 0 < np.count_nonzero(mask) < 40
    backprop(ops.asarray(dY))
    backprop_clean(dY * mask)
    assert_close([host(Y), gradients(model)], [clean * mask, gradients(reference)])


@pytest.mark.parametrize("build", [lambda: api.Embed(8, 11), hashed])
@pytest.mark.parametrize("where", ["host", "device"])
def test_the_ids_memory_may_be_reused_before_the_backward_pass(device, build, where):
    X = ids(20, dtype="uint64")
    expected = ready(build, X)
    expected.begin_update(X)[1](noise(20, 8))
    ops = activate(device)
    model, given = accelerate(ready(build, X)), X.copy() if where == "host" else place(ops, X)
    backprop = model.begin_update(given)[1]
    given[...] = 0
    backprop(ops.asarray(noise(20, 8)))
    assert_close(gradients(model), gradients(expected))


@pytest.mark.parametrize(("stray", "dtype"), [(11, "int32"), (-12, "int64"), (2**64 - 1, "uint64")])
def test_an_id_outside_the_table_is_refused(device, stray, dtype):
    ops = activate(device)
    model = accelerate(api.Embed(8, 11).initialize())
    with pytest.raises(IndexError, match=f"the ids hold {stray}, out of range for a table of 11 rows"):
        model.predict(ops.asarray(np.array([1, stray, 2], dtype)))
    assert model.predict(ops.asarray(np.array([1], dtype))).shape == (1, 8)


def test_options_that_are_edited_in_place_apply_at_once(device):
    def run(model):
        exercise(model, X)
        model.layers[1].attrs["options"]["slope"] = 0.5
        return exercise(model, X)

    X = noise(9, 5)
    expected = run(ready(lambda: chain(Linear(8, 5), LeakyReLU()), X))
    activate(device)
    assert_close(run(accelerate(ready(lambda: chain(Linear(8, 5), LeakyReLU()), X))), expected)


@pytest.mark.parametrize(("build", "n_waits"), [(cnn_tagger, 0), (attention_classifier, 1)])
def test_the_work_of_a_step_does_not_grow_with_the_sequences(build, n_waits):
    ops, counts = activate("emulator"), []
    model = accelerate(ready(build, id_lists()))

    def step(X):
        Y, backprop = model.begin_update(X)
        backprop(Y)

    # A shorter list would be joined by the array library, with no table to upload.
    for n_sequences in (20, 20, 60):
        X = place(ops, id_lists(lengths=[3] * n_sequences))
        counts.append(counted(lambda X=X: step(X)))
    assert counts[2] == counts[1]
    assert (counts[2]["waits"], counts[2]["stray_launches"]) == (n_waits, 0)


@pytest.mark.parametrize("layer", [api.reduce_first, api.reduce_last, api.reduce_sum])
def test_very_many_lengths_stay_on_the_device(ops, layer, monkeypatch):
    lengths = np.random.default_rng(0).integers(1, 4, 9000).astype("int32")
    X = Ragged(noise(int(lengths.sum()), 4), lengths)
    with api.use_ops("numpy"):
        expected = layer().predict(X)
    with api.use_ops(ops.name):
        model = accelerate(layer())
    X = Ragged(ops.asarray(X.data), ops.asarray(lengths))
    with monkeypatch.context() as patch:
        patch.setattr(ops._device, "download", None)
        Y = model.predict(X)
    np.testing.assert_allclose(ops.to_numpy(Y), expected, atol=1e-6)


def test_attention_takes_its_keys_from_the_layer_that_the_reference_names(device):
    def build():
        model = api.ParametricAttention_v2(nO=8, key_transform=Linear(8, 8))
        model.layers.append(Linear(8, 8))
        model.set_ref("key_transform", model.layers[1])
        return model

    X = Ragged(noise(9, 8), np.array([4, 5], "int32"))
    expected = ready(build, X).predict(X)
    ops = activate(device)
    assert_close(host(accelerate(ready(build, X)).predict(place(ops, X)).data), expected.data)


def test_a_negative_id_trains_the_row_that_it_reads(device):
    ops, X = activate(device), np.array([-1, 0], "int32")
    model = accelerate(api.Embed(2, 3).initialize())
    model.begin_update(ops.asarray(X))[1](ops.asarray(np.ones((2, 2), "float32")))
    assert host(model.get_grad("E")).tolist() == [[1, 1], [0, 0], [1, 1]]
