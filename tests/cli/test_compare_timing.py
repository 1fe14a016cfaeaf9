"""What is on the clock, and how much work each pass gets. The clock is a fake, which components advance."""

from types import SimpleNamespace

import pytest
import spacy
from spacy.language import Language

from ops_plugin.cli import passes, workload
from ops_plugin.cli.passes import first_characters, time_calls, time_components, time_pipe
from ops_plugin.cli.results import ComponentTimes, Latency, Speed
from ops_plugin.cli.workload import plan_workload

clock = SimpleNamespace(now=0.0, queued=0.0)


@Language.component("a_second_a_word")
def on_host(doc):
    clock.now += len(doc)
    return doc


@Language.component("three_queued_seconds_a_word")
def on_device(doc):
    clock.queued += 3 * len(doc)
    return doc


def wait():
    clock.now, clock.queued = clock.now + clock.queued, 0.0


@pytest.fixture
def nlp(monkeypatch):
    clock.now = clock.queued = 0.0
    for module in (passes, workload):
        monkeypatch.setattr(module, "perf_counter", lambda: clock.now)
    nlp = spacy.blank("xx")
    nlp.add_pipe("three_queued_seconds_a_word", "device")
    nlp.add_pipe("a_second_a_word", "host")
    nlp.batch_size = 2
    return nlp


TEXTS = ["a", "a b", "a b c d e"]


def test_speed_counts_queued_work_but_not_the_callers_or_earlier_work(nlp):
    clock.queued = 100
    assert time_pipe(nlp, TEXTS, wait, take=on_host) == Speed(3, 8, 1 / 4)


def test_each_component_is_charged_with_the_work_that_it_queued(nlp):
    times = time_components(nlp, TEXTS, wait, lambda _: None)
    assert times == ComponentTimes(3, 8, 0, {"device": 3e6, "host": 1e6})


def test_each_call_is_waited_for(nlp):
    assert time_calls(nlp, TEXTS, wait, lambda _: None) == Latency(3, 8, 8000, pytest.approx(18_800))


@pytest.mark.parametrize(("has_gpu", "n_texts"), [(True, 400), (False, 40)])
def test_the_cpu_gets_what_it_can_do_in_its_time(nlp, has_gpu, n_texts):
    texts = ["word " * 20] * 10_000
    work = plan_workload(nlp, texts, cpu_seconds=400 * 20, has_gpu=has_gpu)
    assert work.compared == texts[:n_texts]
    assert work.for_components(on_card=False) == texts[: n_texts // 4]
    assert work.for_components(on_card=True) == texts[:5000]
    assert work.for_calls(on_card=False) == texts[: max(n_texts // 8, 10)]
    assert work.for_calls(on_card=True) == texts[:200]
    assert clock.now == 2 * 200


@pytest.mark.parametrize(
    ("n_characters", "expected"),
    [(float("inf"), ["abc", " de"]), (6, ["abc", " de"]), (5, ["abc", " d"]), (4, ["abc"]), (2, ["ab"])],
)
def test_first_characters(n_characters, expected):
    assert first_characters(["abc", " de"], n_characters) == expected
