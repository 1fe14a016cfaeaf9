"""Fused thinc layers."""

import numpy as np
import pytest
from spacy.ml.models import MaxoutWindowEncoder, MishWindowEncoder
from thinc import api
from thinc.api import Linear, Maxout, Ragged, chain, residual, with_array
from thinc.util import DataValidationError

from ops_plugin import accelerate, activate, explain, restore
from ops_plugin.fusion.steps import blocks

from .compare import (
    assert_close,
    counted,
    exercise,
    gradient_for,
    gradients,
    host,
    noise,
    place,
    randomize,
)


def docs(width, lengths=(0, 5, 1, 0, 23, 2, 0)):
    return [noise(n, width, seed=i) for i, n in enumerate(lengths)]


def ragged(width, lengths=(3, 1, 9)):
    return Ragged(noise(sum(lengths), width), np.array(lengths, "int32"))


def block(width=8, **options):
    return Maxout(width, width, 3, normalize=True, **options)


def pools():
    return api.concatenate(api.reduce_first(), api.reduce_last(), api.reduce_mean(), api.reduce_max())


def ready(build, X):
    model = build()
    return randomize(model.initialize(X=place(model.ops, X)))


def check(device, build, X):
    expected = exercise(ready(build, X), X)
    activate(device)
    model = accelerate(ready(build, X))
    assert_close(exercise(model, X), expected)
    return model


ENCODERS = {
    "maxout": (lambda: MaxoutWindowEncoder(width=96, window_size=1, maxout_pieces=3, depth=4), docs(96)),
    "maxout, odd": (lambda: MaxoutWindowEncoder(width=7, window_size=2, maxout_pieces=3, depth=2), docs(7)),
    "maxout, wide": (
        lambda: MaxoutWindowEncoder(width=400, window_size=1, maxout_pieces=2, depth=1),
        docs(400),
    ),
    "maxout, no window": (
        lambda: MaxoutWindowEncoder(width=8, window_size=0, maxout_pieces=1, depth=2),
        docs(8),
    ),
    "mish": (lambda: MishWindowEncoder(width=8, window_size=1, depth=3), docs(8)),
    "mish, odd": (lambda: MishWindowEncoder(width=7, window_size=3, depth=1), docs(7)),
    "maxout alone": (lambda: Maxout(8, 5, 3), noise(33, 5)),
    "norm alone": (lambda: api.LayerNorm(7), noise(33, 7)),
}
LAYERS = {
    **ENCODERS,
    "one row": (lambda: MishWindowEncoder(width=8, window_size=2, depth=2), docs(8, [1])),
    "residual norm": (lambda: chain(block(), residual(api.LayerNorm(8)), block()), noise(9, 8)),
    "linear and norm": (lambda: chain(api.expand_window(1), Linear(8, 15), api.LayerNorm(8)), noise(9, 5)),
    "padded linear": (lambda: with_array(chain(block(), Linear(5, 8)), pad=2), docs(8)),
    "ragged": (lambda: with_array(chain(api.expand_window(1), Maxout(8, 24, 3)), pad=2), ragged(8)),
    "softmax": (lambda: api.Softmax_v2(5, 8, temperature=2.0), noise(9, 8)),
    "logits": (lambda: api.Softmax_v2(5, 8, normalize_outputs=False), noise(9, 8)),
    "pools": (pools, ragged(7)),
    "attention": (lambda: chain(api.ParametricAttention(8), api.reduce_sum()), ragged(8, (3, 0, 9))),
    # Small values keep the softmax from saturating, where the query's gradient would be only rounding.
    "wide attention": (lambda: api.ParametricAttention(4099), Ragged(noise(3, 4099) / 20, np.int32([2, 1]))),
    "keyed attention": (lambda: api.ParametricAttention_v2(key_transform=api.Mish(8, 8), nO=8), ragged(8)),
    "conversions": (lambda: chain(api.list2ragged(), api.ragged2list(), api.list2array()), docs(8)),
    "to ragged": (api.list2ragged, docs(8)),
    "shared layer": (lambda: chain(*[block()] * 2), noise(9, 8)),
}


@pytest.mark.parametrize(("build", "X"), LAYERS.values(), ids=LAYERS)
def test_matches_thinc(device, build, X, unfused):
    check(device, build, X)
    assert not unfused


def test_branches_over_lists_add_their_gradients(device, unfused):
    """thinc's own concatenate joins the lists of gradients instead, so ask each branch."""

    def build():
        return api.concatenate(with_array(block()), with_array(Linear(3, 8)))

    X, dY = docs(8, [3, 2]), docs(11, [3, 2])
    first, second = (layer.begin_update(X)[1] for layer in ready(build, X).layers)
    terms = first([d[:, :8].copy() for d in dY]), second([d[:, 8:].copy() for d in dY])
    ops = activate(device)
    _, backprop = accelerate(ready(build, X)).begin_update(place(ops, X))
    assert_close(host(backprop(place(ops, dY))), list(map(np.add, *terms)))
    assert not unfused


def doubling():
    """Works in place, as some of thinc's layers do."""

    def backprop(dY):
        dY *= 2
        return dY

    return api.Model("doubling", lambda model, X, is_train: (2 * X, backprop))


MIXED = {
    "between blocks": (lambda: with_array(chain(block(), doubling(), block()), pad=1), docs(8), "doubling"),
    "in a residual": (lambda: residual(chain(block(), doubling())), noise(9, 8), "doubling"),
    "in place": (lambda: chain(block(), doubling(), residual(block())), noise(9, 8), "doubling"),
    "too wide": (lambda: chain(Linear(4099, 3), api.LayerNorm(4099)), noise(2, 3), "layernorm"),
    "all empty": (lambda: with_array(Linear(3, 8)), docs(8, [0, 0]), "linear"),
}


@pytest.mark.parametrize(("build", "X", "name"), MIXED.values(), ids=MIXED)
def test_other_layers_and_inputs_run_as_before(device, build, X, name, unfused):
    check(device, build, X)
    assert name in unfused


@pytest.mark.parametrize("piece_bytes", [1, 2000])
@pytest.mark.parametrize("name", ["maxout, odd", "mish", "maxout alone", "norm alone"])
def test_prediction_in_pieces(device, name, piece_bytes, monkeypatch):
    build, X = ENCODERS[name]
    X = X * 2 if isinstance(X, list) else X
    expected = ready(build, X).predict(X)
    ops, pieces, forward = activate(device), [], blocks.Blocks._forward
    model = accelerate(ready(build, X))
    monkeypatch.setattr(blocks, "SLAB_BYTES", piece_bytes)
    monkeypatch.setattr(blocks.Blocks, "_forward", lambda *args: pieces.append(1) or forward(*args))
    assert_close(host(model.predict(place(ops, X))), expected)
    assert len(pieces) > 1


def test_backprop_after_prediction(device):
    def run(model):
        Y, backprop = model(place(model.ops, X), is_train=False)
        return host(backprop(gradient_for(model.ops, Y))), gradients(model)

    build, X = ENCODERS["mish"]
    expected = run(ready(build, X))
    activate(device)
    assert_close(run(accelerate(ready(build, X))), expected)


@pytest.mark.parametrize(
    "shapes", [[(3, 8)], [(3, 7), (2, 7)], [(3, 8), (2, 7)], [(3, 8), (3, 8)], [(40,)], []]
)
def test_gradients_of_the_wrong_shape_are_refused(device, shapes):
    ops, X = activate(device), docs(8, [3, 2])
    _, backprop = accelerate(ready(ENCODERS["mish"][0], X)).begin_update(place(ops, X))
    with pytest.raises(ValueError, match="shape|differ on other dimensions"):
        backprop([ops.alloc(shape) for shape in shapes])


def test_input_of_the_wrong_width_is_refused(device):
    ops = activate(device)
    with pytest.raises(ValueError, match="cannot multiply"):
        accelerate(block().initialize()).predict(ops.alloc2f(3, 9))


@pytest.mark.parametrize("width", [8, 7])
def test_dropout_has_its_rate_and_one_mask_for_both_passes(device, width):
    X, dY, rate = noise(500, width), noise(500, width, seed=1), 0.25
    reference = ready(lambda: block(width), X)
    clean, backprop_clean = reference.begin_update(X)
    ops = activate(device)
    model = accelerate(ready(lambda: block(width, dropout=rate), X))
    api.fix_random_seed(0)
    Y, backprop = model.begin_update(ops.asarray(X))
    mask = (host(Y) != 0) / np.float32(1 - rate)
    assert abs((mask == 0).mean() - rate) < 4 * (rate * (1 - rate) / mask.size) ** 0.5
    assert ((host(model.begin_update(ops.asarray(X))[0]) == 0) != (mask == 0)).any()
    assert_close(host([Y, backprop(ops.asarray(dY))]), [clean * mask, backprop_clean(dY * mask)])
    assert_close(list(gradients(model).values()), list(gradients(reference).values()))
    assert_close(host(model.predict(ops.asarray(X))), clean)


def test_tf32_rounds_large_products_and_no_small_ones(device):
    # A card has many more multiprocessors, so far larger products count as small there.
    ops, X = activate(device), noise(512 if device == "emulator" else 2**15, 96)
    model = ready(lambda: block(96), X)
    exact, rounded, again = (
        host(accelerate(model, precision=precision).predict(ops.asarray(X)))
        for precision in ("float32", "tf32", "float32")
    )
    assert 1e-5 < abs(rounded - exact).max() < 1e-2
    np.testing.assert_array_equal(again, exact)
    few = host(model.predict(ops.asarray(X[:9])))
    for precision in ("tf32", "float16", "bfloat16"):
        accelerate(model, precision=precision)
        np.testing.assert_array_equal(host(model.predict(ops.asarray(X))), rounded)
        np.testing.assert_array_equal(host(model.predict(ops.asarray(X[:9]))), few)


def test_bad_arguments():
    with pytest.raises(ValueError, match="precision must be one of 'float32', 'tf32', 'float16', 'bfloat16'"):
        accelerate(block(), precision="half")
    for function in (accelerate, restore, explain):
        with pytest.raises(TypeError, match="Language or a thinc Model, got str"):
            function("en_core_web_sm")


def test_another_backend_gets_a_warning_and_runs_as_before():
    build, X = ENCODERS["mish"]
    with pytest.warns(RuntimeWarning, match="backend is numpy: call ops_plugin.activate"):
        model = accelerate(ready(build, X))
    assert "since its backend is numpy" in explain(model)
    assert counted(lambda: assert_close(exercise(model, X), exercise(ready(build, X), X))) == {}


def test_explain(device):
    activate(device)
    model = chain(block(), doubling(), block())
    assert explain(model) == "layers: not accelerated"
    assert explain(accelerate(model)).splitlines() == [
        "fused: maxout x 2, layernorm x 2",
        "as before: doubling, since it has no fused form",
    ]
    assert explain(restore(model)) == "layers: not accelerated"


def test_data_validation_still_reads_the_signatures(device):
    ops = activate(device)
    with api.data_validation(True):
        accelerate(ENCODERS["mish"][0]()).initialize(X=place(ops, docs(8)))
        with pytest.raises(DataValidationError):
            accelerate(Maxout(8, 8)).initialize(X=ops.alloc3f(2, 2, 8))


@pytest.mark.parametrize("wrap_first", [True, False])
def test_wrappers_see_every_call(device, wrap_first):
    build, X = ENCODERS["maxout, odd"]
    expected, seen = exercise(ready(build, X), X), []
    activate(device)
    model = ready(build, X) if wrap_first else accelerate(ready(build, X))
    norm = next(node for node in model.walk() if node.name == "layernorm")
    api.with_debug(
        norm, on_forward=lambda *_: seen.append("forward"), on_backprop=lambda _: seen.append("back")
    )
    api.with_nvtx_range(model)
    assert_close(exercise(accelerate(model) if wrap_first else model, X), expected)
    assert seen == ["forward", "forward", "back", "forward", "back"]


def test_sparse_linear_reads_input_that_is_on_the_device_where_it_lies():
    activate("emulator")
    model = accelerate(randomize(api.SparseLinear_v2(3, length=50).initialize()))
    keys, values, lengths = np.arange(12, dtype="uint64"), noise(12), np.array([4, 0, 6], "int32")
    X, converted = (place(model.ops, (k, values, lengths)) for k in (keys, keys.astype("int64")))
    assert host(model.predict(X)).tobytes() == host(model.predict(converted)).tobytes()
    assert counted(lambda: model.predict(X)) == {"launches": 2, "waits": 1}
    with pytest.raises(IndexError, match="lengths"):
        model.predict(place(model.ops, (keys, values, 2 * lengths)))
