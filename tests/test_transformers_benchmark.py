"""The transformer benchmarks judge their rows rightly, and the report shows what they save."""

import numpy
import pytest

pytest.importorskip("spacy_curated_transformers")
pytest.importorskip("spacy_transformers")

import torch  # noqa: E402

from benchmarks import results  # noqa: E402
from benchmarks.report import transformers  # noqa: E402
from benchmarks.report.saved import Saved  # noqa: E402
from benchmarks.transformers.card import Peak  # noqa: E402
from benchmarks.transformers.jobs import Job, Work  # noqa: E402
from benchmarks.transformers.narrow_products import SumInFloat32  # noqa: E402
from benchmarks.transformers.outputs import MOST_FLOAT32_ERROR, relative_error  # noqa: E402
from benchmarks.transformers.trials import Measurement  # noqa: E402

WORK = Work(workload=None, unit="ms", scale=1000)


def passes(mib, *seconds):
    return [Measurement(each, each, Peak(mib, 2 * mib)) for each in seconds]


@pytest.mark.parametrize(("bar", "mib", "met", "memory_met"), [(4, 99, True, True), (5, 100, False, False)])
def test_a_row_is_judged_against_stock_in_float32(bar, mib, met, memory_met):
    sides = {"ours": passes(mib, 9, 2, 1), "stock": passes(100, 8), "mixed": passes(50, 3)}
    row = Job("paragraphs", "float16", bar).row(WORK, sides)
    assert row["values"] == {"ours": 2000, "stock": 8000, "mixed": 3000}
    assert (row["met"], row["memory_met"]) == (met, memory_met)


def test_jobs_that_differ_in_precision_share_only_the_other_sides():
    wide, narrow = (set(Job("paragraphs", name, 4).trials(on_gpu=True)) for name in ("float32", "float16"))
    assert {trial.side.name for trial in wide & narrow} == {"stock", "mixed"}


def test_the_report_shows_the_speed_and_memory_that_a_job_saves(tmp_path, monkeypatch):
    rows = [
        Job("paragraphs", "float16", 6).row(WORK, {"ours": passes(10, 2), "stock": passes(20, 8)}),
        Job("one long text", "float32", None).row(WORK, {"ours": passes(5000, 2)}),
    ]
    monkeypatch.setattr(results, "RESULTS", tmp_path)
    run = {"time": "2000-01-01", "card": "Card"}
    results.save("transformers", tmp_path, run, [row | {"weights": "random"} for row in rows])
    saved = Saved(tmp_path)
    assert [line.cells for line in transformers.speed(saved).lines] == [
        ["paragraphs, float16, random weights (ms)", "2,000", "8,000", "4.0x"],
        ["one long text, float32, random weights (ms)", "2,000", "", ""],
    ]
    assert [line.cells for line in transformers.memory(saved).lines] == [
        ["paragraphs, float16 (MiB in use)", "10", "20", "2.0x"],
        ["one long text, float32 (MiB in use)", "5,000", "", ""],
        ["paragraphs, float16 (MiB reserved)", "20", "40", "2.0x"],
        ["one long text, float32 (MiB reserved)", "10,000", "", ""],
    ]


def test_the_relative_error_is_over_all_the_docs_and_passes_no_overflow():
    expected = [numpy.array([[3.0]]), numpy.array([[4.0]])]
    assert relative_error([expected[0], expected[1] + 1], expected) == 0.2
    assert not relative_error([expected[0], expected[1] * numpy.nan], expected) <= MOST_FLOAT32_ERROR
    with pytest.raises(ValueError, match="other shapes"):
        relative_error([expected[0], numpy.zeros((2, 1))], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_products_are_summed_in_float32_and_rounded_once(dtype):
    X, W, b = (torch.randn(shape).to(dtype) for shape in [(3, 64), (5, 64), (5,)])
    expected = torch.nn.functional.linear(X.float(), W.float(), b.float()).to(dtype)
    with SumInFloat32():
        found = torch.nn.functional.linear(X, W, bias=b)
    assert found.dtype == dtype and torch.equal(found, expected)
