"""The fused optimizer step."""

import copy
import gc
import weakref

import numpy as np
import pytest
from thinc import api
from thinc.api import Adam

from ops_plugin import accelerate, activate, restore
from ops_plugin.device.emulator.device import emulator
from ops_plugin.ops.fused import optimizer as launcher

from . import pipelines as p
from .compare import assert_close, counted, gradients, host, noise, parameters, randomize, weights


def build(depth=1):
    # The first tensor takes several blocks, and does not fill the last.
    layers = [api.Linear(7, 8 if i else 901) for i in range(depth)]
    return randomize(api.chain(*layers, api.LayerNorm(7)).initialize())


def add_gradients(model, number):
    for i, (node, name) in enumerate(parameters(model)):
        # Some tensors are clipped and some not, and one joins late, so step counts differ.
        if number or name != "G":
            gradient = noise(*node.get_param(name).shape, seed=10 * number + i) * 0.1
            node.inc_grad(name, node.ops.asarray(gradient))


def step(model, optimizer, number=0):
    add_gradients(model, number)
    model.finish_update(optimizer)
    optimizer.step_schedules()


def state(model, optimizer):
    keys = [(node.id, name) for node, name in parameters(model)]
    stores = optimizer.mom1, optimizer.mom2, optimizer.averages or {}, optimizer.nr_update
    return weights(model), gradients(model), host([[store.get(key) for key in keys] for store in stores])


class Halving(api.Optimizer):
    def __call__(self, key, weights, gradient):
        return super().__call__(key, weights, gradient, lr_scale=0.5)


OPTIMIZERS = {
    "default": lambda: Adam(0.01),
    "no clipping or averages": lambda: Adam(0.01, grad_clip=0.0, use_averages=False),
    "weight decay": lambda: Adam(0.01, L2=0.5),
    "L2": lambda: Adam(0.01, L2=0.5, L2_is_weight_decay=False),
    "schedules": lambda: Adam(api.warmup_linear(0.1, 2, 9), beta1=[0.9, 0.5], eps=[0.1, 0.01], L2=[0, 0.1]),
    "RAdam": lambda: api.RAdam(0.01),
    "SGD": lambda: api.SGD(0.01),
    "subclass": lambda: Halving(0.01),
}


def beta_safe(make):
    """The CPU rounds beta2 before it takes it from 1, so use one that float32 holds exactly."""
    optimizer = make()
    optimizer.b2 = optimizer.b2 and 1 - 2**-10
    return optimizer


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_matches_thinc(device, make):
    def run(switches):
        model, optimizer = build(), beta_safe(make)
        for number, switch in enumerate(switches):
            step(switch(model), optimizer, number)
        return state(model, optimizer)

    expected = run([restore] * 6)
    activate(device)
    assert_close(run([accelerate] * 6), expected)
    assert_close(run([restore, accelerate, accelerate] * 2), expected)


def test_two_launches_and_no_wait():
    activate("emulator")
    model, optimizer = accelerate(build(depth=9)), Adam(0.01, L2=0.1)
    for number in range(3):
        add_gradients(model, number)
        counts = counted(lambda: model.finish_update(optimizer))
        assert counts["launches"] == 2
        assert counts["waits"] == 0


def under_a_users_layer(layer):
    return api.Model("own", lambda model, X, is_train: model.layers[0](X, is_train), layers=[layer])


@pytest.mark.parametrize("wrap", [lambda layer: layer, under_a_users_layer], ids=["known root", "own root"])
def test_later_steps_upload_nothing(wrap):
    activate("emulator")
    model, optimizer = accelerate(wrap(build())), Adam(api.warmup_linear(0.1, 2, 9))
    step(model, optimizer, 1)
    add_gradients(model, 2)
    assert counted(lambda: model.finish_update(optimizer))["uploads"] == 0


def replace_weights(model, optimizer):
    for node, name in parameters(model):
        node.set_param(name, node.get_param(name) * 2)


def replace_gradients(model, optimizer):
    for node, name in parameters(model):
        node.set_grad(name, node.get_grad(name) + 1)


def tie_weights(model, optimizer):
    model.layers[-1].set_param("b", model.layers[0].get_param("b"))


CHANGES = {
    "new weights": replace_weights,
    "new gradients": replace_gradients,
    "tied weights": tie_weights,
    "a layer less": lambda model, optimizer: model.layers.pop(),
    "a moment forgotten": lambda model, optimizer: optimizer.mom2.pop((model.layers[0].id, "W")),
    "a count reset": lambda model, optimizer: optimizer.nr_update.pop((model.layers[0].id, "W")),
    "averages forgotten": lambda model, optimizer: optimizer.averages.clear(),
    "averages turned off": lambda model, optimizer: setattr(optimizer, "averages", None),
    "another optimizer": lambda model, optimizer: step(model, beta_safe(OPTIMIZERS["L2"]), 7),
}


def assert_same_as_thinc(run, device):
    expected = run(restore)
    activate(device)
    assert_close(run(accelerate), expected)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_between_steps_counts(device, change):
    def run(prepare):
        model, optimizer = prepare(build()), beta_safe(OPTIMIZERS["default"])
        step(model, optimizer, 1)
        step(model, optimizer, 2)
        change(model, optimizer)
        step(model, optimizer, 3)
        return state(model, optimizer)

    assert_same_as_thinc(run, device)


def test_weights_that_are_their_own_averages_go_on_learning(device):
    """They stay so for good if an error ends a block of `use_params`."""

    def run(prepare):
        model, optimizer = prepare(build()), beta_safe(OPTIMIZERS["default"])
        step(model, optimizer, 1)
        with model.use_params(optimizer.averages):
            for number in range(2, 5):
                step(model, optimizer, number)
            return state(model, optimizer)

    assert_same_as_thinc(run, device)


def test_deep_copies_of_a_layer_share_their_state_as_in_thinc(device):
    def run(prepare):
        layer, optimizer = api.Linear(7, 7).initialize(), beta_safe(OPTIMIZERS["default"])
        model = prepare(randomize(api.chain(layer, copy.deepcopy(layer))))
        step(model, optimizer)
        return state(model, optimizer)

    assert_same_as_thinc(run, device)


def test_a_large_tensor_has_its_norm_added_up_once_with_the_same_bits(device, monkeypatch):
    def run(prepare):
        # The first has more chunks than a block has threads, and the second has as many as the limit below.
        model = randomize(api.chain(api.Linear(7, 76_000), api.Linear(800, 7)).initialize())
        optimizer = beta_safe(OPTIMIZERS["L2"])
        add_gradients(prepare(model), 1)
        launches = counted(lambda: model.finish_update(optimizer))["launches"]
        return state(model, optimizer), launches

    expected, _ = run(restore)
    activate(device)
    by_each_block, fewer = run(accelerate)
    monkeypatch.setattr(launcher, "MOST_CHUNKS", 3)
    once, more = run(accelerate)
    np.testing.assert_equal(once, by_each_block)
    assert_close(once, expected)
    assert device == "gpu" or (fewer, more) == (2, 3)


def test_the_model_does_not_keep_the_optimizers_memory(device):
    activate(device)
    model, optimizer = accelerate(build()), Adam(0.01)
    step(model, optimizer)
    moment = weakref.ref(next(iter(optimizer.mom1.values())))
    del optimizer
    gc.collect()
    assert moment() is None


def test_a_plain_training_loop(device):
    def train(prepare):
        model = prepare(api.chain(api.Maxout(8, 5, 3, normalize=True), api.Softmax(3, 8)))
        optimizer, X = Adam(0.05, eps=0.01), model.ops.asarray(noise(30, 5))
        truths = api.to_categorical(X[:, :3].argmax(axis=1), 3)
        randomize(model.initialize())
        for _ in range(8):
            Y, backprop = model.begin_update(X)
            backprop(Y - truths)
            model.finish_update(optimizer)
        with model.use_params(optimizer.averages):
            averaged = host(model.predict(X))
        return averaged, host(model.predict(X))

    expected = train(restore)
    activate(device)
    assert_close(train(accelerate), expected)


def test_a_bag_of_words_does_not_keep_the_optimizers_memory(device):
    activate(device)
    nlp, optimizer = accelerate(p.initialized(p.blank([("textcat", {"model": p.bow()})]))), Adam(0.01)
    p.train(nlp, optimizer)
    moments = [weakref.ref(moment) for moment in optimizer.mom1.values()]
    del optimizer
    gc.collect()
    assert [moment() for moment in moments] == [None, None]


TIES = {
    "one array": lambda W: W,
    "transposed": lambda W: W.T,
    "a view": lambda W: W.reshape(-1).reshape(W.shape),
}


@pytest.mark.parametrize("tie", TIES.values(), ids=TIES)
def test_tied_weights_take_thincs_steps_every_time(device, tie, monkeypatch):
    def run(prepare):
        model = randomize(api.chain(api.Linear(96, 96), api.Linear(96, 96)).initialize())
        model.layers[1].set_param("W", tie(model.layers[0].get_param("W")))
        optimizer = Adam(0.1, L2=0.5, L2_is_weight_decay=False, eps=0.1)
        for number in range(2):
            step(prepare(model), optimizer, number)
        return weights(model)

    activate(device)
    # Blocks that run in another order show a race, which the emulator otherwise never has.
    monkeypatch.setattr(emulator(), "reverse", True)
    first = run(accelerate)
    assert_close(first, run(restore))
    for _ in range(10 if device == "gpu" else 1):
        np.testing.assert_equal(run(accelerate), first)
