"""The parts of the runner: its processes, its files, its choice of workloads and its share of stock."""

import os
import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest
import spacy

from benchmarks import card, measuring, results
from benchmarks.__main__ import choose, main
from benchmarks.data import Data
from benchmarks.processes import CallError, Process
from benchmarks.runner import Options, Runner
from benchmarks.sides import SIDES, earlier_version
from benchmarks.workload import Context
from benchmarks.workloads import components, ops
from benchmarks.workloads.annotating import Annotating


@pytest.mark.parametrize(
    ("call", "message"),
    [((os._exit, 1), "died"), ((time.sleep, 600), "no answer"), ((int, "x"), "ValueError")],
)
def test_a_crash_a_hang_or_an_error_costs_only_its_own_call(call, message):
    process = Process({"SIDE": "kept"})
    try:
        process.call(60, os.getpid)
        with pytest.raises(CallError, match=message):
            process.call(0.5 if message == "no answer" else 60, *call)
        assert process.call(60, os.getenv, "SIDE") == "kept"
    finally:
        process.stop()


def test_a_closed_process_does_not_start_again():
    process = Process()
    process.close()
    with pytest.raises(CallError, match="ended"):
        process.call(60, os.getpid)
    assert not process.is_running


@pytest.mark.parametrize("period", [17, 80, 333])
def test_sides_that_take_turns_share_the_hosts_slow_spells(monkeypatch, period):
    n_calls = count()
    monkeypatch.setattr(card, "seconds_for", lambda _, cost: cost * (1, 1.6)[next(n_calls) // period % 2])
    ours, stock = measuring.in_turns([(None, 10e-6), (None, 20e-6)])
    assert stock / ours == pytest.approx(2, rel=0.05)


def test_a_side_that_fails_in_its_turn_drops_out_alone(monkeypatch):
    calls = {"ours": list, "stock": Mock(side_effect=[None, *[MemoryError] * 2]), "torch": dict}
    workload = ops._workload("op", lambda context: (calls[context.side.name], 0), sides=tuple(calls))
    monkeypatch.setitem(measuring.WORKLOADS, "op", workload := replace(workload, needs_card=False))
    monkeypatch.setattr(measuring, "_switch_on", lambda _: None)

    def call_here(process, timeout, function, *arguments):
        try:
            return function(*arguments)
        except MemoryError:
            raise CallError("out of memory") from None

    monkeypatch.setattr(Process, "call", call_here)
    rows = []
    Runner(Options(None), lambda row, _: rows.append(row)).run([workload])
    assert (rows[-1]["errors"], set(rows[-1]["figures"]["µs"])) == (
        {"stock": "out of memory"},
        {"ours", "torch"},
    )


def test_an_earlier_version_comes_first_in_its_process_and_in_those_that_it_starts(tmp_path):
    (tmp_path / "ops_plugin").mkdir()
    (tmp_path / "ops_plugin/__init__.py").write_text("EARLIER = 1")
    process = Process(site=earlier_version("release", str(tmp_path), tmp_path).site)
    try:
        assert process.call(60, eval, "__import__('ops_plugin').EARLIER") == 1
        assert process.call(60, os.getenv, "PYTHONPATH").split(os.pathsep)[0] == str(tmp_path)
    finally:
        process.stop()


def test_a_run_that_is_cut_off_keeps_its_whole_rows_and_replaces_no_others(tmp_path):
    earlier = results.start_file(tmp_path, {"time": "2000-01-01T00:00:00Z"})
    later = results.start_file(tmp_path, {"time": "2000-01-02T00:00:00Z"})
    for name in "abc":
        results.append(earlier, {"name": name, "pass": 0})
    for row in (
        {"name": "a", "pass": 1},
        {"name": "a", "pass": 2},
        {"name": "b", "pass": 1, "partial": True},
    ):
        results.append(later, row)
    later.write_text(later.read_text() + '{"name": "c", "pa')
    assert {name: row["pass"] for name, row in results.latest_rows(tmp_path).items()} == {
        "a": 2,
        "b": 0,
        "c": 0,
    }


def test_the_latest_busy_time_is_kept_even_from_a_row_without_its_reference(tmp_path):
    path = results.start_file(tmp_path, {"time": "2000-01-01T00:00:00Z"})
    results.append(path, {"name": "a", "figures": {"ms": {"ours": 9}, "busy ms": {"ours": 2}}})
    results.append(path, {"name": "a", "figures": {"busy ms": {"ours": 1}}, "partial": True})
    results.append(path, {"name": "a", "figures": {"ms": {"ours": 5}}})
    assert results.latest_rows(tmp_path)["a"]["figures"] == {"ms": {"ours": 5}, "busy ms": {"ours": 1}}


def test_nothing_is_measured_while_other_processes_build(monkeypatch):
    """They share the card then, so a copy would seem slow, and a short call long."""
    for measurement in ("copy_bytes_a_second", "seconds_for"):
        monkeypatch.setattr(card, measurement, lambda *_: pytest.fail("measured while building"))
    for stub in ("busy_seconds", "wait"):
        monkeypatch.setattr(card, stub, lambda *_, **__: None)
    monkeypatch.setattr(measuring, "_switch_on", lambda _: None)
    monkeypatch.setitem(measuring.WORKLOADS, "op", ops._workload("op", lambda _: (list, 8)))
    assert measuring.build("op", SIDES["ours"], None, dry_run=False, is_profiled=True)
    measuring.release("op", SIDES["ours"])


def test_workloads_are_chosen_once_each_in_the_order_asked_for():
    names = [workload.name for workload in choose(["calls/32*", "headline"])]
    assert names[:2] == ["calls/32 threads through the Batcher", "pipelines/en_core_web_sm"]
    assert len(names) == len(set(names))
    unchecked = [workload.name for workload in choose(["headline", "range"]) if not workload.check]
    assert {name.partition("/")[0] for name in unchecked} == {"memory", "growth"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nothing"], "no workload"), (["headline"], "--data"), (["headline", "--sides", "gpu"], "not gpu")],
)
def test_a_bad_argument_is_named(capsys, arguments, message):
    with pytest.raises(SystemExit):
        main(["run", *arguments])
    assert message in capsys.readouterr().err


def test_stock_is_timed_on_the_last_texts_and_has_tokenized_all_the_others_but_not_those():
    texts, nlp = [f"word{number}" for number in range(100)], spacy.blank("en")
    context = Context(SIDES["stock"], Data(Path(), Path()), dry_run=False, has_card=False)
    timed = Annotating(100, 20, lambda _: nlp, read=lambda _: texts)(context)
    assert [text in nlp.vocab for text in texts] == [True] * 80 + [False] * 20
    for call in timed.calls:
        call()
    assert timed.figures([20e-6, 10e-6]) == pytest.approx({"µs a word": 1, "µs a word, seen": 0.5})


def test_busy_time_counts_the_cards_events_and_not_the_hosts():
    events = [
        {"cat": "kernel", "name": "void add<float>(float*)", "dur": 2},
        {"cat": "kernel", "name": "void add<float>(float*)", "dur": 3},
        {"cat": "gpu_memcpy", "name": "Memcpy HtoD (Pageable -> Device)", "dur": 1},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "dur": 50},
        {"name": "process_name"},
    ]
    assert card.by_kernel(events) == pytest.approx({"add<float>": 5e-6, "Memcpy HtoD": 1e-6})


def test_starting_and_stopping_workers_are_overhead_and_not_part_of_the_rate(monkeypatch):
    clock = [0]
    monkeypatch.setattr(components.time, "perf_counter", lambda: clock[0])

    def docs():
        clock[0] += 100
        for _ in range(10):
            clock[0] += 6
            yield ["a", "b", "c"]
        clock[0] += 5

    assert components.time_pass(docs(), n_early=4) == components.Timing(per_word=2, overhead=105)


def test_a_run_with_no_busy_time_keeps_the_earlier_one(tmp_path):
    for name, figures in {"a": {"ms": 2, "busy ms": 1}, "b": {"ms": 3}}.items():
        results.append(tmp_path / f"{name}.jsonl", {})
        results.append(tmp_path / f"{name}.jsonl", {"name": "work", "figures": figures})
    assert results.latest_rows(tmp_path)["work"]["figures"] == {"ms": 3, "busy ms": 1}
