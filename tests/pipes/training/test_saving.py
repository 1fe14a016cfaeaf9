"""Ctrl-C at any point of saving leaves whole models."""

import io
import os
import shutil
import signal
from itertools import count
from pathlib import Path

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


def survives(nlp, output, owner, name, n_calls):
    """Whether both models are whole after a signal that follows that many calls. None if there are fewer.

    The calls count from the first logged step, when both models exist.
    """
    function, calls = getattr(owner, name), []

    def interrupted(*arguments, **options):
        result = function(*arguments, **options)
        if calls or (output / "model-last/vocab/note").exists():
            calls.append(name)
            if len(calls) == n_calls:
                signal.raise_signal(signal.SIGINT)
        return result

    shutil.rmtree(output)
    output.mkdir()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, interrupted)
            run(nlp, output)
    except KeyboardInterrupt:
        models = sorted(output.iterdir())
        return [model.name for model in models] == ["model-best", "model-last"] and all(map(is_whole, models))
    finally:
        signal.signal(signal.SIGINT, handler)
    return None


@pytest.mark.parametrize(
    "owner, name, moments",
    [(Path, "write_text", range(2, 6)), (Path, "rename", range(1, 6)), (shutil, "copyfile", (1, 3, 8))],
)
def test_both_models_are_whole_after_a_signal(nlp, tmp_path, owner, name, moments):
    assert all(survives(nlp, tmp_path / "output", owner, name, n_calls) for n_calls in moments)


def test_a_signal_leaves_no_half_of_an_earlier_runs_model(nlp, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        monkeypatch.undo()
        os.unlink(*arguments, **options)
        raise KeyboardInterrupt

    output = tmp_path / "output"
    run(nlp, output)
    monkeypatch.setattr(os, "unlink", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(nlp, output)
    assert [model.name for model in output.glob("model-*")] == ["model-last"]
    assert is_whole(output / "model-last")


@pytest.mark.parametrize("owner, name, n_calls", [(Path, "write_text", 4), (shutil, "copyfile", 3)])
def test_spacys_own_saving_is_not_safe(nlp, tmp_path, owner, name, n_calls):
    ops_plugin.deactivate()
    assert survives(nlp, tmp_path / "output", owner, name, n_calls) is False
