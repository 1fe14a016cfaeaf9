"""The benchmarks need a card to run, so a change could break one unnoticed."""

import pytest

from benchmarks.data import Data
from benchmarks.runner import Options, Runner
from benchmarks.sample import write_sample
from benchmarks.workloads import WORKLOADS

pytest.importorskip("spacy_curated_transformers")
pytest.importorskip("spacy_transformers")

OPS = [workload for workload in WORKLOADS.values() if workload.process == "shared"]
OTHERS = [workload for workload in WORKLOADS.values() if workload.process != "shared"]


@pytest.fixture(autouse=True)
def the_commands_environment(monkeypatch, quick_subprocesses):
    """The sides need PyTorch and the transformer packages, and share host arrays with the emulator."""
    monkeypatch.delenv("CUDA_OPS_STRICT_EMULATOR")
    monkeypatch.setenv("PYTHONPATH", quick_subprocesses)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return Data(write_sample(folder / "sample"), folder / "made")


def dry_run(data, workloads, **options):
    rows = {}
    Runner(Options(data, dry_run=True, **options), lambda row, _: rows.update({row["name"]: row})).run(
        workloads
    )
    assert list(rows) == [workload.name for workload in workloads]
    return rows


def faults(rows):
    return {
        name: row.get("errors") or row.get("check")
        for name, row in rows.items()
        if row.get("errors") or row.get("partial") or not row.get("agrees", True)
    }


def test_every_workload_runs_on_all_its_sides_and_gives_its_references_answer(data):
    rows = dry_run(data, OTHERS, busy=False)
    assert not faults(rows)
    for workload in OTHERS:
        row = rows[workload.name]
        assert ("agrees" in row) == bool(workload.check)
        if workload.unit:
            assert set(row["figures"][workload.unit]) == set(workload.sides)


def test_every_op_case_can_be_built_and_timed(data):
    """The plugin's side would compile hundreds of kernels, so it runs only the first case of each family."""
    firsts = {tuple(workload.name.split("/")[:2]): workload for workload in reversed(OPS)}
    assert not faults(dry_run(data, [*firsts.values()], busy=False))
    rows = dry_run(data, OPS, sides=("stock", "torch"), busy=False)
    assert not {name: row["errors"] for name, row in rows.items() if "errors" in row}


def test_a_workload_that_fails_costs_no_other_its_passes_or_its_busy_time(data, tmp_path):
    for name in ("en.jsonl.xz", "en_core_web_sm"):
        (tmp_path / name).symlink_to(data.folder / name)
    names = "pipelines/de_core_news_sm", "uses/batches of 16"
    german, english = dry_run(
        Data(tmp_path, data.made), [*map(WORKLOADS.get, names)], passes=2, jobs=2
    ).values()
    assert german["partial"] and "de.jsonl.xz" in german["errors"]["ours"]
    assert english["agrees"] and set(english["figures"]) == {"µs a word", "µs a word, seen", "busy µs a word"}
