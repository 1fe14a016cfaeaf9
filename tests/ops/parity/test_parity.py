"""The parity suite tells each kind of fault, in a backend that is registered as a user's would be."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import pytest

from . import page, tables, workers
from .outcomes import AGREES, CRASHES, DIFFERS, NOT_RUN, RAISES, Results

TESTS = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def registered(tmp_path, monkeypatch):
    package = tmp_path / "faulty-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[thinc_ops]\nFaultyOps = ops.parity.faulty_backend:FaultyOps\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (tmp_path, TESTS))), prepend=os.pathsep)
    # The cases need ml_dtypes, which other tests' processes do without.
    monkeypatch.setenv("HIDDEN_PACKAGES", os.environ.get("HIDDEN_PACKAGES", "").replace("ml_dtypes", ""))


def parity(*arguments):
    command = [sys.executable, "-m", "ops.parity", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=TESTS.parent, timeout=200)


def test_each_fault_is_laid_to_its_own_op(tmp_path):
    ops = "relu|gelu|swish|mish|dish|relu_k|hard_tanh|elu|pad"
    done = parity("faulty", "--ops", ops, "--processes", 1, "--save", tmp_path)
    results = Results.load(tmp_path / "FaultyOps.json")
    for op, check, verdict, how in [
        ("relu", "reference", AGREES, ""),
        ("relu", "inplace", DIFFERS, "gives a new array"),
        ("gelu", "empty", AGREES, ""),
        ("swish", "reference", DIFFERS, "values differ"),
        ("swish", "NumpyOps", DIFFERS, "values differ"),
        ("mish", "reference", RAISES, "AssertionError: no | mish"),
        ("dish", "empty", CRASHES, "ends the process: Killed"),
        ("dish", "sizes", AGREES, ""),
        ("relu_k", "views", CRASHES, "leaves the device unusable: inner_columns: RuntimeError"),
        ("hard_tanh", "reference", DIFFERS, "writes to the buffer of X"),
    ]:
        assert results.ops[op][check].verdict == verdict, (op, check)
        assert how in results.ops[op][check].how
        assert how.replace("|", "\\|") in done.stdout
    assert {outcome.verdict for outcome in results.ops["pad"].values()} == {AGREES}
    assert (done.returncode, results.lacking) == (1, ["elu"])
    assert done.stdout.endswith(f"{tables.verdicts(results)}\n\n{tables.totals(results)}\n")
    assert "has 8 of the 9 ops: 1 agree, 7 differ." in done.stdout


def test_a_backend_that_agrees_passes(ops):
    done = parity(ops.name, "--ops", "gelu|hash", "--processes", 2)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "has 2 of the 2 ops: 2 agree." in done.stdout


def test_a_run_that_is_cut_short_does_not_pass(tmp_path):
    done = parity("FaultyOps", "--ops", "dtanh", "--processes", 1, "--seconds", 1, "--save", tmp_path)
    outcomes = Results.load(tmp_path / "FaultyOps.json").ops["dtanh"]
    assert (done.returncode, {outcome.verdict for outcome in outcomes.values()}) == (1, {NOT_RUN})


def test_an_op_that_hangs_is_stopped(monkeypatch):
    worker = workers.Worker("faulty")
    worker.call("plan", "")
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 1)
    tasks, finished = SimpleQueue(), SimpleQueue()
    tasks.put(("dtanh", "reference"))
    workers._work("faulty", worker, tasks, finished, threading.Event())
    assert finished.get_nowait() == ("dtanh", "reference", (CRASHES, "gives no answer in 1 seconds"))
    assert not worker._process.is_alive()


@pytest.mark.parametrize(
    "arguments, message",
    [(["NoOps"], "Choose one of CudaEmulatorOps, CudaOps"), (["numpy", "--ops", "elu"], "has no op")],
)
def test_a_run_with_nothing_to_check_says_so(arguments, message):
    done = parity(*arguments, "--processes", 1)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_page_shows_the_saved_results():
    assert page.PAGE.read_text(encoding="utf8") == page.generate()
