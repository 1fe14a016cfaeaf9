"""A remembered plan follows every change to its model, and keeps nothing alive."""

import gc
import weakref

import numpy
import pytest
from thinc.api import ClippedLinear, Linear, Maxout, Mish, Model, chain, expand_window, use_ops, with_array

from ops_plugin import accelerate, restore
from ops_plugin.fusion.planner import plan_for
from ops_plugin.fusion.record import record_of


def set_weights(model):
    maxout = model.layers[0].layers[0].layers[1]
    maxout.set_param("W", maxout.get_param("W") * 2)


def set_strided_weights_and_update_them(model):
    maxout = model.layers[0].layers[0].layers[1]
    maxout.set_param("W", maxout.get_param("W")[::-1])
    model.predict([model.ops.alloc2f(2, 8)])
    maxout.get_param("W")[...] *= 2


CHANGES = {
    "attribute": lambda model: model.layers[0].attrs.update(pad=1),
    "layer added": lambda model: model.layers.append(with_array(Mish(4, 8).initialize())),
    "layer replaced": lambda model: model.replace_node(model.layers[1].layers[0], Linear(8, 8).initialize()),
    "forward replaced": lambda model: model.layers[1].replace_callbacks(lambda _, X, is_train: (X, None)),
    "weights": set_weights,
    "strided weights": set_strided_weights_and_update_them,
}


def build():
    encoder = with_array(chain(expand_window(1), Maxout(8, 24).initialize()))
    return accelerate(chain(encoder, with_array(Linear(8, 8).initialize())))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_after_the_first_call(ops, change):
    with use_ops(ops.name):
        model, Xs = build(), list(ops.asarray3f(numpy.random.default_rng(0).normal(size=(2, 3, 8))))

        def predict():
            return ops.to_numpy(ops.flatten(model.predict(Xs))).ravel()

        before = predict()
        change(model)
        after = predict()
        restore(model)
        numpy.testing.assert_allclose(after, predict(), atol=1e-5)
    assert not numpy.array_equal(before, after)


def test_weights_are_freed_with_the_model(ops):
    with use_ops(ops.name):
        model = build()
    model.predict([ops.alloc2f(2, 8)])
    stores = [weakref.ref(node._params) for node in model.walk() if node.param_names]
    gc.disable()
    try:
        del model
        assert [store() for store in stores] == [None, None]
    finally:
        gc.enable()


def test_moving_to_the_cpu_frees_the_weights_on_the_device(ops):
    with use_ops(ops.name):
        model = build()
    model.predict([ops.alloc2f(2, 8)])
    old = [weakref.ref(node.get_param(name)) for node in model.walk() for name in node.param_names]
    model.to_cpu()
    assert [weights() for weights in old] == [None] * 4


def test_a_copy_does_not_keep_its_original_alive(ops):
    with use_ops(ops.name):
        model = build()
        copied = model.copy()
    for each in (model, copied):
        each.predict([ops.alloc2f(2, 8)])
    weights = weakref.ref(model.layers[1].layers[0].get_param("W"))
    del model
    assert weights() is None


def test_restore_empties_the_record(ops):
    with use_ops(ops.name):
        model = build()
    model.predict([ops.alloc2f(2, 8)])
    (record,) = {record_of(node) for node in model.walk()}
    assert len(record.plans) == 2
    restore(model)
    assert not record.plans


def test_an_unknown_layers_attributes_may_be_anything(ops):
    with use_ops(ops.name):
        own = Model("own", lambda model, X, is_train: (X, None), attrs={"w": numpy.ones(4, "f")})
        model = accelerate(chain(own, Linear(2, 2).initialize()))
    model.predict(ops.alloc2f(1, 2))
    plan, own.attrs["w"] = plan_for(model), ops.alloc1f(4)
    assert plan_for(model) is plan


def test_a_lone_layer_keeps_its_plan_until_it_changes_or_goes(ops):
    with use_ops(ops.name):
        model = accelerate(ClippedLinear(2, 2, max_val=1.0).initialize())
    model.set_param("b", ops.alloc1f(2) + 5)
    X, plans = ops.alloc2f(1, 2), record_of(model).plans
    assert model.predict(X).tolist() == [[1, 1]]
    (remembered,) = plans.values()
    model.set_param("b", ops.alloc1f(2) + 0.5)
    assert model.predict(X).tolist() == [[0.5, 0.5]]
    assert list(plans.values()) == [remembered]
    model.attrs["max_val"] = 0.25
    assert model.predict(X).tolist() == [[0.25, 0.25]]
    weights = weakref.ref(model.get_param("W"))
    del model, remembered
    assert weights() is None
