"""Training a transformer of either package gives stock's losses, gradients and weights."""

import random
from unittest import mock

import pytest
from against_stock import (
    activated,
    assert_same_bits,
    check,
    check_own_module,
    distance,
    on_plugin,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import assert_close
from spacy_curated_transformers.models import architectures
from tiny_pipelines import (
    PACKAGES,
    curated,
    curated_listener,
    hf,
    hf_listener,
    modules,
    spans,
    tagger,
    tagging,
    transitions,
    weighting_listener,
)
from tiny_vocabularies import TEXTS, plain_texts
from transformer_updates import adam, flat, gradients, one_update, train, transformer_weights, update, weights

import ops_plugin

each_package = pytest.mark.parametrize("package", PACKAGES)
ALL_LAYERS = {"all_layer_outputs": True}
WEIGHTED = [tagger(weighting_listener(grad_factor=0.5)), tagger(curated_listener(), "second")]
OTHERS = {
    "curated BERT, every length": (tagging("curated", kind="Bert"), plain_texts(*range(1, 21))),
    "curated ALBERT": (tagging("curated", kind="Albert", num_hidden_layers=4, num_hidden_groups=2), TEXTS),
    "all layers": ([curated(window=8, stride=8, pipe=ALL_LAYERS), *WEIGHTED], TEXTS),
    "BERT with token types": (tagging("hf", kind="bert with token types"), TEXTS),
    "DistilBERT": (tagging("hf", kind="distilbert"), TEXTS),
    "truncated": (tagging("hf", kind="bert", get_spans=spans("doc_spans")), plain_texts(4, 45)),
    "an empty doc": (tagging("hf"), [TEXTS[0], "", TEXTS[1]]),
}
DROPOUTS = ["hidden_dropout_prob", "attention_probs_dropout_prob"]


@each_package
def test_several_listeners_with_their_own_grad_factors(ops, package):
    transformer, listener = PACKAGES[package]
    heads = [
        tagger(listener(grad_factor=0.25)),
        transitions("parser", listener()),
        transitions("ner", listener(pooling={"@layers": "reduce_sum.v1"}, grad_factor=2.0)),
    ]
    found = check(ops, [transformer(), *heads], one_update)
    assert len(found["losses"]) == 4 and all(found["losses"].values())
    assert len(found["transformer"]) > 20 and all(each.any() for each in found["transformer"].values())


@pytest.mark.parametrize("name", OTHERS)
def test_gradients(ops, name):
    pipes, texts = OTHERS[name]
    assert flat(check(ops, pipes, lambda nlp: one_update(nlp, texts))["transformer"]).any()


def test_gradients_of_all_layers_with_overlaps(ops):
    """Stock averages overlaps in tensors that autograd has saved. It is the oracle once it gets copies."""
    pipes, convert = [curated(pipe=ALL_LAYERS), *WEIGHTED], architectures.torch2xp
    with mock.patch.object(architectures, "torch2xp", lambda *args, **kw: convert(*args, **kw).copy()):
        expected = on_stock(pipes, one_update)
    assert_close(on_plugin(ops, pipes, one_update), expected)


def test_another_architecture_trains_with_its_own_module(ops):
    check_own_module(ops, [hf("electra"), tagger(hf_listener())], one_update)


@each_package
def test_gradients_and_losses_accumulate(ops, package):
    def work(nlp):
        losses = update(nlp, TEXTS[:2])
        between = piped(TEXTS[:1])(nlp)
        return between, update(nlp, TEXTS[2:], losses=losses), gradients(nlp)

    check(ops, tagging(package), work)


@each_package
@pytest.mark.parametrize(
    "settings", [{}, {"L2": 0.1, "grad_clip": 0.05}], ids=["usual", "decay and clipping"]
)
def test_weights_after_some_steps(ops, package, settings):
    def work(nlp):
        optimizer, before = adam(**settings), transformer_weights(nlp)
        losses = [train(nlp, optimizer, texts) for texts in (TEXTS, TEXTS[:2], TEXTS[1:])]
        assert distance(flat(transformer_weights(nlp)), flat(before)) > 1e-3
        return losses, weights(nlp), gradients(nlp), piped(TEXTS[:1])(nlp)

    check(ops, tagging(package), work)


@each_package
def test_an_optimizer_that_is_given_to_update(ops, package):
    """spaCy then steps the transformer between its forward and backward passes, with the last gradient."""

    def work(nlp):
        optimizer = adam()
        return [update(nlp, texts, sgd=optimizer) for texts in (TEXTS, TEXTS[:2], TEXTS[1:])], weights(nlp)

    check(ops, tagging(package), work)


@each_package
def test_parameters_that_need_no_gradient_get_none(ops, package):
    def work(nlp):
        for name, parameter in modules(nlp)[0].named_parameters():
            parameter.requires_grad = not ("word_embeddings" in name or ".0." in name or "key" in name)
        found = one_update(nlp)
        return found, train(nlp, adam()), weights(nlp)

    found, _, _ = check(ops, tagging(package), work)
    assert found["transformer"] and not any("word_embeddings" in name for name in found["transformer"])


@pytest.mark.parametrize(
    "pipes, options",
    [
        (tagging("curated", pipe={"frozen": True}), {}),
        (tagging("curated", pipe={"frozen": True}), {"annotates": ["transformer"]}),
        (tagging("hf"), {"exclude": ["transformer"], "annotates": ["transformer"]}),
    ],
    ids=["frozen", "frozen and annotating", "excluded and annotating"],
)
def test_frozen_transformers(ops, pipes, options):
    def work(nlp):
        before, optimizer = transformer_weights(nlp), adam()
        found = one_update(nlp, **options)
        losses = [update(nlp, sgd=optimizer, **options) for _ in range(2)]
        assert_same_bits(transformer_weights(nlp), before)
        return found, losses, weights(nlp)

    found, losses, _ = check(ops, pipes, work)
    assert not found["transformer"] and losses[1]["tagger"] < losses[0]["tagger"]


@each_package
def test_training_after_replace_listeners(ops, package):
    def detach(nlp):
        nlp.replace_listeners("transformer", "tagger", ["model.tok2vec"])
        nlp.remove_pipe("transformer")
        return nlp

    def work(nlp):
        return one_update(nlp), train(nlp, adam()), weights(nlp)

    expected = on_stock(tagging(package), lambda nlp: work(detach(nlp)))
    assert flat(expected[0]["transformer"]).any()
    with activated(ops, tagging(package)) as nlp, packed_only():
        assert_close(work(ops_plugin.accelerate(detach(nlp))), expected)


@each_package
@pytest.mark.parametrize("dropout", DROPOUTS)
def test_dropout_follows_the_seed(ops, package, dropout):
    def work(nlp):
        found = []
        for seed in (0, 0, 1):
            modules(nlp)[0].zero_grad()
            found.append(flat(one_update(nlp, seed=seed)["transformer"]))
        return found, piped()(nlp)

    pipes = tagging(package, **{dropout: 0.3})
    (first, again, other), docs = on_plugin(ops, pipes, work)
    assert first.tobytes() == again.tobytes()
    assert distance(other, first) > 0.05
    assert_close(docs, on_stock(pipes, piped()))


@each_package
def test_the_same_seed_gives_the_same_weights(ops, package):
    def work(nlp):
        optimizer = adam()
        for seed in range(2):
            train(nlp, optimizer, seed=seed)
        # spacy-transformers' own bytes name a temporary folder.
        return flat(transformer_weights(nlp)).tobytes(), nlp.get_pipe("tagger").model.to_bytes()

    pipes = tagging(package, **dict.fromkeys(DROPOUTS, 0.1))
    assert on_plugin(ops, pipes, work) == on_plugin(ops, pipes, work)


@each_package
@pytest.mark.parametrize("kind", ["parser", "ner"])
def test_long_docs_are_cut_where_stock_cuts_them(ops, package, kind):
    """The size of a cut comes from Python's generator, so all that ran before must draw as stock does."""

    def work(nlp):
        nlp.get_pipe(kind).cfg["update_with_oracle_cut_size"] = 10
        learned = one_update(nlp, [" ".join(TEXTS)])
        list(nlp.pipe(TEXTS))
        return learned, str(random.random())

    transformer, listener = PACKAGES[package]
    check(ops, [transformer(), transitions(kind, listener())], work)
