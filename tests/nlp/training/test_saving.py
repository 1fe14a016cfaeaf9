"""SIGINT or SIGTERM at any point of saving leaves whole models."""

import errno
import io
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, product
from pathlib import Path
from unittest.mock import Mock

import pytest
import spacy
from corpora import blank, write_corpus
from spacy.language import Language
from spacy.training.loop import train
from thinc.api import use_ops

import ops_plugin

pytestmark = pytest.mark.usefixtures("active")


class Stamps:
    """Saves one number into two files, and a new number each time."""

    def __init__(self):
        self.numbers = count()

    def __call__(self, doc):
        return doc

    def to_disk(self, path, exclude=()):
        path.mkdir(exist_ok=True)
        number = str(next(self.numbers))
        for name in "ab":
            (path / name).write_text(number)


Language.factory("tests_stamps", func=lambda nlp, name: Stamps())


@pytest.fixture
def nlp(tmp_path):
    # The vocabulary's vectors are saved after `deactivate` too, so they stay on the host.
    with use_ops("numpy"):
        nlp, corpus = blank(), str(write_corpus(tmp_path / "corpus.spacy", 0, 3))
    nlp.add_pipe("tests_stamps", "stamps")
    nlp.config["paths"].update(train=corpus, dev=corpus)
    nlp.config["training"].update(max_steps=1, eval_frequency=1)
    nlp.config["training"]["logger"] = {"@loggers": "tests.noting"}
    (tmp_path / "output").mkdir()
    return nlp


@spacy.registry.loggers("tests.noting")
def noting_logger():
    def log_step(info):
        if info and info["step"] == 0:
            Path(info["output_path"], "vocab", "note").write_text("from the logger")

    return lambda nlp, stdout, stderr: (log_step, lambda: None)


def run(nlp, output):
    nlp.get_pipe("stamps").numbers = count()
    train(nlp, output, stdout=io.StringIO())


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_an_undisturbed_run_leaves_spacys_files(nlp, tmp_path):
    output = tmp_path / "output"
    (output / "model-best" / "from_an_earlier_run").mkdir(parents=True)
    run(nlp, output)
    ours = contents(output)
    ops_plugin.deactivate()
    run(nlp, output)
    assert ours == contents(output) and Path("model-best/vocab/note") in ours


def is_whole(model):
    files = "meta.json", "config.cfg", "tokenizer", "vocab/strings.json", "stamps/a", "stamps/b"
    if not all((model / name).is_file() for name in files):
        return False
    return (model / "stamps/a").read_text() == (model / "stamps/b").read_text()


@contextmanager
def handling(number, handler):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


def are_both_whole(output):
    models = sorted(output.iterdir())
    return [model.name for model in models] == ["model-best", "model-last"] and all(map(is_whole, models))


def signal_after(patch, output, owner, name, n_calls, number):
    """The calls count from the first logged step, when both models exist."""
    function, calls = getattr(owner, name), []

    def interrupted(*arguments, **options):
        result = function(*arguments, **options)
        if calls or (output / "model-last/vocab/note").exists():
            calls.append(name)
            if len(calls) == n_calls:
                os.kill(os.getpid(), number)
        return result

    patch.setattr(owner, name, interrupted)


def survives(nlp, output, owner, name, n_calls, number=signal.SIGINT):
    """Whether both models are whole at the moment when the program hears of the signal, and at its end."""
    seen = []

    def stop(*arguments):
        seen.append(are_both_whole(output))
        raise KeyboardInterrupt

    with handling(number, stop), pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        signal_after(patch, output, owner, name, n_calls, number)
        run(nlp, output)
    return seen == [True] and are_both_whole(output)


# The first two fall in the writing of `model-last`, and the others in the replacing of `model-best`.
MOMENTS = [(Path, "write_text", 2), (Path, "write_text", 4), (shutil, "rmtree", 1), (shutil, "copyfile", 3)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", MOMENTS)
def test_both_models_are_whole_after_a_signal(nlp, tmp_path, moment, number):
    assert survives(nlp, tmp_path / "output", *moment, number)


@pytest.mark.parametrize("moment", MOMENTS)
def test_spacys_own_saving_is_not_safe(nlp, tmp_path, moment):
    ops_plugin.deactivate()
    assert not survives(nlp, tmp_path / "output", *moment)


def test_sigterm_still_ends_the_process(nlp, tmp_path):
    def job():
        # Seeding would reach for the card, which a forked process cannot use.
        nlp.config["training"]["seed"] = None
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal_after(pytest.MonkeyPatch(), output, shutil, "copyfile", 3, signal.SIGTERM)
        run(nlp, output)

    output, process = tmp_path / "output", multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGTERM and are_both_whole(output)


def test_a_signal_leaves_no_half_of_an_earlier_runs_model(nlp, tmp_path, monkeypatch):
    output = tmp_path / "output"
    run(nlp, output)
    signal_after(monkeypatch, output, os, "unlink", 1, signal.SIGINT)
    with handling(signal.SIGINT, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        run(nlp, output)
    assert not list(output.iterdir())


def test_a_file_system_that_cannot_rename(nlp, tmp_path, monkeypatch):
    for owner, name in product([os, Path], ["rename", "replace"]):
        monkeypatch.setattr(owner, name, Mock(side_effect=OSError(errno.ENOTSUP, "cannot rename")))
    for _ in range(2):
        run(nlp, tmp_path / "output")
        assert are_both_whole(tmp_path / "output")


def test_an_error_in_saving_ends_the_hold(nlp, tmp_path, monkeypatch):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(shutil, "copytree", Mock(side_effect=OSError(errno.ENOSPC, "the disk is full")))
    with pytest.raises(OSError) as caught:
        run(nlp, tmp_path / "output")
    # The traceback is still alive, as it is in a notebook.
    assert caught.tb and (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_training_in_another_thread(nlp, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run, nlp, tmp_path / "output").result()
    assert are_both_whole(tmp_path / "output")
