"""Whatever changes a pipeline after it was recorded takes effect at the next call."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest
from fusion.compare import noise, parameters
from fusion.pipelines import add_vectors, optimizer, tagging
from replaying import USUAL, accelerated, annotations, check_calls, examples, load, models, texts
from spacy.vectors import Vectors
from thinc.api import Model, use_ops

import ops_plugin
from ops_plugin.nlp.layers import static_vectors


def train(nlp):
    sgd = optimizer()
    sgd.learn_rate = 0.3
    for _ in range(2):
        nlp.update(examples(nlp), sgd=sgd)


def other_weights(nlp):
    pairs = [pair for model in models(nlp) for pair in parameters(model)]
    return {(node.id, name): node.get_param(name) * -1 for node, name in pairs}


def load_weights(nlp):
    with nlp.use_params(other_weights(nlp)):
        data = nlp.to_bytes()
    nlp.from_bytes(data)


def change_weights_in_place(nlp):
    for node, name in parameters(nlp.get_pipe("parser").model):
        node.get_param(name)[...] *= -1


def add_label(nlp):
    ner = nlp.get_pipe("ner")
    ner.add_label("NEW")
    ner.model.attrs["unseen_classes"].clear()
    ner.model.get_ref("upper").get_param("b")[-4:] = 50


def forget_classes(nlp):
    ner = nlp.get_pipe("ner")
    ner.model.attrs["unseen_classes"].update(i for i, name in enumerate(ner.move_names) if name != "O")


def change_a_seed(nlp):
    next(node for node in models(nlp)[0].walk() if node.name == "hashembed").attrs["seed"] += 1


def reorder_features_in_place(nlp):
    next(node for node in models(nlp)[0].walk() if node.name == "extract_features").attrs["columns"].reverse()


def add_a_layer(nlp):
    models(nlp)[0].layers.append(Model("flip", lambda model, Xs, is_train: ([-X for X in Xs], None)))


def replace_a_model(nlp):
    nlp.get_pipe("tagger").model = model = nlp.get_pipe("tagger").model.copy()
    model.layers[-1].layers[0].get_param("W")[...] *= -1


def replace_predict(nlp):
    nlp.get_pipe("tagger").predict = lambda docs: [np.zeros(len(doc), "int64") for doc in docs]


def add_pipe(nlp):
    factory, config = tagging("morphologizer")
    nlp.add_pipe(factory, after="tagger", config=config).initialize(lambda: examples(nlp), nlp=nlp)
    ops_plugin.accelerate(nlp)


# Each with the replays that a call takes afterwards.
CHANGES = {
    train: 2,
    load_weights: 2,
    change_weights_in_place: 2,
    add_label: 2,
    forget_classes: 2,
    change_a_seed: 2,
    reorder_features_in_place: 2,
    add_a_layer: 2,
    replace_a_model: 2,
    replace_predict: 3,
    add_pipe: 2,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change(ops, replays, change):
    with accelerated(ops) as nlp:
        before = check_calls(nlp, replays, 2)
        change(nlp)
        assert check_calls(nlp, replays, CHANGES[change])[0] != before[0]


@pytest.mark.parametrize(
    "changed",
    [lambda nlp: nlp.use_params(other_weights(nlp)), lambda nlp: nlp.select_pipes(disable="tagger")],
    ids=["use_params", "select_pipes"],
)
def test_a_change_that_is_undone(ops, replays, changed):
    with accelerated(ops) as nlp:
        before = check_calls(nlp, replays, 2)
        with changed(nlp):
            assert check_calls(nlp, replays, 2)[0] != before[0]
        assert check_calls(nlp, replays, 2) == before


def test_new_static_vectors(ops, replays):
    with accelerated(ops, "static vectors") as nlp:
        before = check_calls(nlp, replays, 1)
        nlp.vocab.set_vector("Oslo", ops.asarray(noise(5, seed=7)))
        changed = check_calls(nlp, replays, 1)
        add_vectors(nlp, "default")
        nlp.vocab.vectors.to_ops(ops)
        assert check_calls(nlp, replays, 1) == before != changed
        add_vectors(nlp, "floret")
        nlp.vocab.vectors.to_ops(ops)
        with_floret = check_calls(nlp, replays, 1)
        table, settings = nlp.vocab.vectors.data, {"mode": "floret", "minn": 1, "maxn": 1}
        nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=table, **settings)
        assert before != with_floret != check_calls(nlp, replays, 1)
        with mock.patch.object(static_vectors, "lookup_for", wraps=static_vectors.lookup_for) as unrecorded:
            nlp("the dog")
            assert not unrecorded.called
            # A recording has no room for this word, so the tagger is replayed alone.
            nlp("dog" * 400)
            assert unrecorded.called
        check_calls(nlp, replays, 1, "the " + "dog" * 400)


def test_restore(ops, replays):
    with use_ops("numpy"):
        expected = annotations(load(USUAL)(texts(14)[0]))
    with accelerated(ops) as nlp:
        check_calls(nlp, replays, 2)
        assert check_calls(ops_plugin.restore(nlp), replays, 0)[0] == expected


def test_a_recording_keeps_no_weights_alive(ops, replays):
    with accelerated(ops, "every classifier") as nlp:
        check_calls(nlp, replays, 1)
        old = [weakref.ref(node.get_param(name)) for node, name in parameters(models(nlp)[0])]
        models(nlp)[0].to_cpu()
        gc.collect()
        assert not any(array() is not None for array in old)
