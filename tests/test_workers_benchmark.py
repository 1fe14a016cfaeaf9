"""The benchmark of workers tells their start-up from their rate, and says from how much text they pay."""

import pytest

from benchmarks.pipelines import workers
from benchmarks.report.workers import break_even


def test_starting_and_stopping_are_overhead_and_not_part_of_the_rate(monkeypatch):
    clock = [0]
    monkeypatch.setattr(workers.time, "perf_counter", lambda: clock[0])

    def docs():
        clock[0] += 100
        for _ in range(10):
            clock[0] += 6
            yield ["a", "b", "c"]
        clock[0] += 5

    assert workers.time_pass(docs(), n_early=4) == workers.Timing(words=30, per_word=2, overhead=105)


@pytest.mark.parametrize(("ours", "million_words"), [(3, "2.00"), (7, "never"), (9, "never")])
def test_workers_pay_once_they_have_saved_their_start_up(ours, million_words):
    assert break_even({"values": {"ours": ours, "one process": 7}, "start_s": 8}) == million_words
