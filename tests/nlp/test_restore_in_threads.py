"""`restore` while other threads are at work. They all get their results."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy
import pytest
import spacy
from fusion.compare import assert_close, host
from fusion.pipelines import SHARED, annotations, blank, gold_docs, initialized
from spacy.language import Language
from thinc.api import Relu, Softmax, chain

import ops_plugin
from ops_plugin.fusion import in_use, planner
from ops_plugin.fusion.record import is_fusable

_PAUSES = []


@pytest.fixture
def active(ops):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield ops_plugin.activate("gpu" if ops.device_type == "gpu" else "emulator")
    sys.setswitchinterval(interval)
    ops_plugin.deactivate()


def check_restoring_beside(work, target, rounds):
    def repeat(has_begun, is_over):
        results = []
        while not is_over.is_set():
            has_begun.set()
            results.append(work())
        return results

    expected = work()
    with ThreadPoolExecutor(2) as pool:
        for number in range(rounds):
            ops_plugin.accelerate(target)
            begun, is_over = [threading.Event(), threading.Event()], threading.Event()
            threads = [pool.submit(repeat, each, is_over) for each in begun]
            try:
                assert all(each.wait(60) for each in begun)
                # Each round meets the calls at another point.
                is_over.wait(0.003 * number)
                ops_plugin.restore(target)
            finally:
                is_over.set()
            results = [result for thread in threads for result in thread.result()]
            assert_close(results, [expected] * len(results))


@pytest.mark.parametrize("way", ["call", "pipe", "batcher"])
def test_a_pipeline(active, way):
    nlp = initialized(blank(SHARED))
    nlp.add_pipe("attribute_ruler").add([[{"IS_ALPHA": True}]], {"NORM": "word"})
    texts = [doc.text for doc in gold_docs(nlp.vocab) if len(doc)][:3]
    with ops_plugin.Batcher(nlp) as batcher:
        run = {"call": lambda: map(nlp, texts), "pipe": lambda: nlp.pipe(texts, batch_size=2)}
        docs = run.get(way, lambda: map(batcher, texts))
        check_restoring_beside(lambda: [annotations(doc) for doc in docs()], nlp, rounds=8)


def test_a_plain_model(active):
    X = active.asarray(numpy.random.default_rng(0).normal(size=(5, 4)).astype("f"))
    model = chain(*(Relu(4, 4, normalize=True) for _ in range(12)), Softmax(3, 4)).initialize(X)
    check_restoring_beside(lambda: host(model.predict(X)), model, rounds=8)


def test_a_model_that_is_being_planned(active, monkeypatch):
    def restore_meanwhile(node):
        is_fused = is_fusable(node)
        if not restoring:
            restoring.append(pool.submit(ops_plugin.restore, model))
            wait(restoring, timeout=0.1)
            assert is_fusable(node), "the layer changed between two looks at it"
        return is_fused

    X, restoring = active.alloc2f(5, 4) + 1, []
    model = chain(Relu(4, 4), Softmax(3, 4)).initialize(X)
    expected = host(model.predict(X))
    monkeypatch.setattr(planner, "is_fusable", restore_meanwhile)
    with ThreadPoolExecutor(1) as pool:
        assert_close(host(ops_plugin.accelerate(model).predict(X)), expected)
    assert restoring[0].result() is model and not is_fusable(model)


@Language.component("tests_pause")
def pause(doc):
    _PAUSES.pop()()
    return doc


def pausing(*pauses):
    _PAUSES[:] = pauses
    nlp = spacy.blank("xx")
    nlp.add_pipe("tests_pause")
    nlp.add_pipe("sentencizer")
    return ops_plugin.accelerate(nlp)


def test_it_waits_only_for_its_own_pipeline(active):
    has_begun, may_end = threading.Event(), threading.Event()
    nlp = pausing(lambda: (has_begun.set(), may_end.wait(60)))
    fast = type(nlp.get_pipe("sentencizer"))
    with ThreadPoolExecutor(2) as pool:
        call = pool.submit(nlp, "One. Two.")
        assert has_begun.wait(60)
        restoring = pool.submit(ops_plugin.restore, nlp)
        ops_plugin.restore(pausing())
        wait([restoring], timeout=0.1)
        meanwhile = call.done(), type(nlp.get_pipe("sentencizer"))
        may_end.set()
        assert meanwhile == (False, fast)
        assert len(list(call.result().sents)) == 2 and restoring.result() is nlp
    assert type(nlp.get_pipe("sentencizer")) is spacy.pipeline.Sentencizer


def test_a_call_may_wait_for_a_newer_one(active, monkeypatch):
    def call_in_another_thread():
        pool.submit(ops_plugin.restore, nlp)
        threading.Event().wait(0.1)
        assert pool.submit(nlp, "Inner.").result(60).text == "Inner."

    monkeypatch.setattr(in_use, "_SECONDS_TO_GIVE_WAY", 0.05)
    nlp = pausing(lambda: None, call_in_another_thread)
    with ThreadPoolExecutor(2) as pool:
        assert nlp("Outer.").text == "Outer."


def test_two_calls_may_both_restore(active):
    both = threading.Barrier(2)
    nlp = pausing(*[lambda: (both.wait(60), ops_plugin.restore(nlp))] * 2)
    with ThreadPoolExecutor(2) as pool:
        assert [len(list(doc.sents)) for doc in pool.map(nlp, ["One. Two."] * 2)] == [2, 2]
