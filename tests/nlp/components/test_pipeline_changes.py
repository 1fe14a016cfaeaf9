"""Pipelines whose docs, listeners or layers are not the usual ones, or that change while they run."""

import numpy as np
import pytest
import spacy
from fusion import pipelines as p
from fusion.compare import assert_close, gradients, host, randomize
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc
from thinc.api import Linear, Model, NumpyOps, chain, with_array, with_debug

import ops_plugin
from ops_plugin import accelerate, activate, restore

ENTITIES = "ner", {"model": {"tok2vec": p.LISTENER, "hidden_width": 16}}


def ready(pipes, vectors=None):
    nlp = p.blank(pipes, vectors)
    if nlp.has_pipe("ner"):
        nlp.get_pipe("ner").add_label("X")
    return p.initialized(nlp)


def compare(device, work):
    expected = work(lambda nlp, **options: nlp)
    activate(device)
    assert_close(work(accelerate), expected)


@pytest.mark.parametrize("pipe", [p.tagging("morphologizer"), p.lemmatizer()], ids=lambda pipe: pipe[0])
def test_a_vocabulary_for_each_doc(device, pipe):
    def work(prepare):
        texts = "the cats walked in Oslo", "Unheard words sings", "42 other dogs"
        docs = prepare(ready([pipe])).pipe([spacy.blank("en")(text) for text in texts])
        return [doc.to_array(["POS", "MORPH", "LEMMA"]).tolist() for doc in docs]

    compare(device, work)


def wrap_the_listeners(nlp):
    for listener in nlp.get_pipe("tok2vec").listeners:
        with_debug(listener)


def restore_the_heads(nlp):
    for _, pipe in nlp.pipeline[1:]:
        restore(pipe.model)


@pytest.mark.parametrize("change", [wrap_the_listeners, restore_the_heads])
def test_host_tensors_reach_listeners_that_are_not_fused(device, change):
    def work(prepare):
        nlp = prepare(ready([*p.SHARED[:2], p.spancat("spancat", p.LISTENER)]), host_tensors=True)
        change(nlp)
        assert type(nlp("the dog").tensor) is np.ndarray
        return p.annotate(nlp)

    compare(device, work)


def test_the_manuals_ways_to_a_doc_vector_on_the_host(device):
    expected = ready([], "default")("the cats").vector
    ops = activate(device)
    nlp = ready([("tok2vec", {"model": p.encoder(p.hash_embed(vectors=True))})], "default")
    nlp.vocab.vectors.to_ops(ops)
    accelerate(nlp, host_tensors=True)
    assert_close(ops.to_numpy(nlp("the cats").vector), expected)
    nlp.vocab.vectors.to_ops(NumpyOps())
    assert_close(np.asarray(nlp("the cats").vector), expected)


def test_a_layer_that_works_in_place_leaves_doc_tensor_alone(device):
    def doubling(model, X, is_train):
        X *= 2
        return X, lambda dY: dY

    def work(prepare):
        nlp = ready(p.SHARED[:2])
        layers = nlp.get_pipe("tagger").model.layers
        layers.insert(1, with_array(Model("doubling", doubling)))
        return p.annotate(prepare(nlp))

    compare(device, work)


def test_a_second_listener_that_works_in_place_leaves_the_gradient_alone(device):
    def doubling(model, Xs, is_train):
        for X in Xs:
            X *= 2
        return Xs, lambda dYs: dYs

    def work(prepare):
        nlp = ready(p.SHARED[:2])
        model, second = nlp.get_pipe("tagger").model, Tok2VecListener("*", 8)
        first = chain(model.layers[0], with_array(randomize(Linear(8, 8).initialize())))
        model.layers[0] = Model("both", both, layers=[first, chain(second, Model("doubling", doubling))])
        nlp.get_pipe("tok2vec").add_listener(second, "tagger")
        prepare(nlp).update(p.examples(nlp), sgd=False)
        return gradients(model)

    def both(model, docs, is_train):
        results = [layer(docs, is_train) for layer in model.layers]
        return results[0]

    compare(device, work)


def test_restore_while_docs_with_host_tensors_are_on_their_way(device):
    def work(prepare):
        nlp = prepare(ready(p.SHARED[:2]), host_tensors=True)
        stream = nlp.pipe(["the dog walked"] * 6, batch_size=2, component_cfg={"tok2vec": {"batch_size": 4}})
        first = next(stream)
        restore(nlp)
        return [p.annotations(doc) for doc in (first, *stream)]

    compare(device, work)


def to_cpu(nlp):
    for _, pipe in nlp.pipeline:
        pipe.model.to_cpu()


@pytest.mark.parametrize("change", [restore, accelerate, to_cpu, lambda nlp: ops_plugin.deactivate()])
def test_an_open_stream_goes_on(device, change):
    def annotate(nlp, change):
        stream = nlp.pipe([example.predicted for example in p.examples(nlp, [5, 7, 3] * 2)], batch_size=2)
        docs = [next(stream), next(stream)]
        change(nlp)
        return [(p.annotations(doc), doc.to_array("ENT_IOB").tolist()) for doc in [*docs, *stream]]

    pipes = [*p.SHARED, ENTITIES]
    expected = annotate(ready(pipes), lambda nlp: None)
    activate(device)
    assert_close(annotate(accelerate(ready(pipes)), change), expected)


@pytest.mark.parametrize("factory", ["tagger", "ner", "tok2vec"])
def test_an_encoder_that_gives_float16_runs_once(device, factory):
    def narrowing(model, X, is_train):
        calls.append(is_train)
        return X.astype("float16"), lambda dY: dY.astype("float32")

    activate(device)
    config = {"model": p.encoder()} if factory == "tok2vec" else {"model": {"tok2vec": p.encoder()}}
    nlp, calls = ready([(factory, config)]), []
    model, layer = nlp.get_pipe(factory).model, Model("narrowing", narrowing)
    if factory == "ner":
        model.layers[0] = chain(model.layers[0], layer)
    else:
        model.layers.append(with_array(layer))
    examples = p.examples(accelerate(nlp))
    for example in examples:
        example.reference.set_ents([], default="outside")
    nlp("the dog walked")
    nlp.update(examples)
    assert calls == [False, True]


def test_gold_docs_of_another_vocabulary_are_scored_once(device):
    def work(prepare):
        nlp, calls = prepare(ready([p.lemmatizer()])), []
        pipe = nlp.get_pipe("trainable_lemmatizer")
        with_debug(pipe.model.layers[0], on_forward=lambda *_: calls.append(1))
        gold = Doc(spacy.blank("en").vocab, ["cats"], lemmas=["unheard"])
        losses = nlp.update([spacy.training.Example(nlp.make_doc("cats"), gold)])
        return host(losses), calls

    compare(device, work)


def test_a_listener_that_is_called_directly_sees_each_new_batch(emulator_ops):
    """A layer that we do not know calls its listener like this."""
    listener, nlp = Tok2VecListener("*", 4), spacy.blank("en")
    listener.ops = emulator_ops
    ops_plugin.accelerate(listener)
    for text in "a b", "c d e":
        docs = [nlp(text)]
        listener.receive(listener.get_batch_id(docs), [emulator_ops.alloc2f(len(docs[0]), 4)], list)
        assert listener(docs, True)[0][0].shape == (len(docs[0]), 4)
