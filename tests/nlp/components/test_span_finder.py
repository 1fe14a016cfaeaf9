"""The span finder gives spaCy's spans, losses and gradients, wherever its model is."""

import random
import sys
import tracemalloc
from functools import wraps

import numpy as np
import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, counted, gradients, host
from spacy.ml.models.span_finder import flattener
from spacy.pipeline import SpanFinder
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import fix_random_seed

from ops_plugin import accelerate, activate, explain, restore
from ops_plugin.nlp import registry
from ops_plugin.nlp.tokens.columns import Tokens


def build(tok2vec=None, **settings):
    shared = [("tok2vec", {"model": p.encoder()})] if tok2vec is p.LISTENER else []
    return p.initialized(p.blank([*shared, p.span_finder(tok2vec, **settings)]))


def accelerate_on_cpu(nlp):
    with pytest.warns(RuntimeWarning, match="whose backend is numpy"):
        return accelerate(nlp)


def plain_docs(nlp, lengths):
    return [Doc(nlp.vocab, ["word"] * n) for n in lengths]


def spans_of(doc):
    return {
        key: (group.name, [(s.start, s.end, s.start_char, s.end_char, s.label, s.id) for s in group])
        for key, group in doc.spans.items()
    }


def annotate(finder, docs, scores):
    """The fast form keeps spaCy's `set_annotations`, and has its own way for a run."""
    if type(finder) is SpanFinder:
        finder.set_annotations(docs, scores)
    else:
        finder._write_scores(tokens := Tokens.of(docs), scores)
        tokens.docs()


def spans_for_random_scores(nlp):
    finder, found = nlp.get_pipe("span_finder"), []
    for seed in range(200):
        rng = random.Random(seed)
        finder.cfg.update(
            threshold=rng.choice([0, 0.3, 0.7, 0.9, 2]),
            min_length=rng.choice([None, None, 0, 1, 2, 5, sys.maxsize]),
            max_length=rng.choice([None, None, 0, 1, 3, 10, sys.maxsize]),
            spans_key=rng.choice(["sc", "other"]),
        )
        docs = plain_docs(nlp, rng.choices([0, 1, 2, 7, 20], k=rng.randrange(6)))
        for doc in docs:
            doc.spans["sc"] = [doc[:]]
        # Some scores are the threshold itself, which float32 rounds up for 0.3 and down for 0.7 and 0.9.
        scores = rng.choices([0, 0.3, 0.5, 0.7, 0.9, 1, np.nan], k=2 * sum(map(len, docs)))
        annotate(finder, docs, np.float32(scores).reshape(-1, 2))
        found += map(spans_of, docs)
    return found


def test_random_scores_give_spacys_spans(device):
    expected = spans_for_random_scores(build())
    assert sum(len(spans["sc"][1]) > 1 for spans in expected) > 20
    assert spans_for_random_scores(accelerate_on_cpu(build())) == expected
    activate(device)
    assert spans_for_random_scores(accelerate(build())) == expected


def annotate_and_learn(nlp):
    return p.annotate(nlp), p.annotate(nlp, [40]), p.annotate(nlp, [0, 0]), p.learn(nlp)


@pytest.mark.parametrize("tok2vec", [None, p.LISTENER], ids=["own encoder", "listener"])
def test_matches_spacy(device, tok2vec):
    expected = annotate_and_learn(build(tok2vec, threshold=0.3, max_length=4))
    assert expected[1][0][3]["sc"][0]
    activate(device)
    assert_close(annotate_and_learn(accelerate(build(tok2vec, threshold=0.3, max_length=4))), expected)


def test_gives_spacys_answers_on_the_cpu():
    nlp = accelerate_on_cpu(build())
    assert explain(nlp).startswith("no layer is fused, since its backend is numpy")
    assert_close(annotate_and_learn(nlp), annotate_and_learn(build()))
    assert type(restore(nlp).get_pipe("span_finder")) is SpanFinder


def test_a_boundary_inside_a_token_has_no_gradient(device):
    def work(nlp):
        gold = Doc(nlp.vocab, ["the", "cat", "s", "walk", "ed"], [True, False, True, False, False])
        gold.spans["sc"] = [gold[0:2], gold[2:5]]
        example, finder = Example(nlp.make_doc(gold.text), gold), nlp.get_pipe("span_finder")
        loss, d_scores = finder.get_loss([example], finder.predict([example.predicted]))
        assert isinstance(d_scores, finder.model.ops.xp.ndarray)
        return loss, host(d_scores)

    expected = work(build())
    assert not expected[1][1].any()
    activate(device)
    assert_close(work(accelerate(build())), expected)


def test_scores_may_be_overwritten_before_the_backward_pass(device):
    def work(nlp):
        model = nlp.get_pipe("span_finder").model
        scores, backprop = model.begin_update(p.gold_docs(nlp.vocab))
        scores -= 1
        backprop(scores)
        return gradients(model)

    expected = work(build())
    activate(device)
    assert_close(work(accelerate(build())), expected)


def test_odd_input_is_treated_as_spacy_treats_it(device):
    activate(device)
    nlp = accelerate(build())
    finder, docs = nlp.get_pipe("span_finder"), plain_docs(nlp, [1, 2])
    with pytest.raises(ValueError, match="E1054"):
        nlp.update([Example(nlp.make_doc("the dog"), nlp.make_doc("the  dog"))])
    with pytest.raises(IndexError):
        annotate(finder, docs, np.ones((3, 1), "float32"))
    annotate(finder, docs, np.ones((2, 2), "float32"))
    assert [len(doc.spans["sc"]) for doc in docs] == [1, 1]


def test_memory_follows_the_spans_and_not_all_pairs():
    nlp, n = accelerate_on_cpu(build(max_length=2)), 5000
    (doc,) = plain_docs(nlp, [n])
    tracemalloc.start()
    try:
        annotate(nlp.get_pipe("span_finder"), [doc], np.ones((n, 2), "float32"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(doc.spans["sc"]) == 2 * n - 1
    assert peak < n * n / 4


def test_a_seed_fixes_the_weights(device):
    def run(seed):
        nlp = accelerate(build())
        fix_random_seed(seed)
        p.train(nlp, drop=0.2)
        return nlp.get_pipe("span_finder").model.to_bytes()

    activate(device)
    assert run(0) == run(0) != run(1)


def test_device_calls_do_not_grow_with_the_docs(unfused, monkeypatch):
    # These batches stand for ones that are too large to be replayed.
    monkeypatch.setattr("ops_plugin.fusion.size_classes.MOST_ROWS", 0)

    def calls(n_docs):
        examples = p.examples(nlp, [5, 3, 0] * n_docs)
        docs = [example.predicted.copy() for example in examples]
        return counted(lambda: list(nlp.pipe(docs))), counted(lambda: nlp.update(examples, drop=0.1))

    activate("emulator")
    nlp = accelerate(build())
    calls(1)
    annotating, training = calls(2)
    assert calls(7) == (annotating, training)
    assert annotating["waits"] == training["waits"] == 1
    assert not annotating["stray_launches"] and not unfused


def test_a_wrapper_of_the_flattener_is_not_taken_for_it():
    forward = flattener()._func
    assert registry.find(registry.LAYERS, forward)
    assert not registry.find(registry.LAYERS, wraps(forward)(lambda *arguments: forward(*arguments)))
