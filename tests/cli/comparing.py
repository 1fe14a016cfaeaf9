"""Runs `cuda-ops compare` in this process, and has the fixtures that its tests share."""

import json
import re

import pytest
import spacy
from thinc.api import use_ops
from typer.testing import CliRunner

from ops_plugin import deactivate
from ops_plugin.cli.app import app
from ops_plugin.device.cuda import gpu


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "the driver is missing")


@pytest.fixture(scope="session")
def pipeline(tmp_path_factory):
    """An untrained tagger whose saved config switches the plugin on."""
    hook = {"@callbacks": "ops_plugin.activate.v1", "device": "emulator"}
    encoder = {"@architectures": "spacy.HashEmbedCNN.v2", "width": 16, "depth": 1, "embed_size": 50}
    encoder |= {"window_size": 1, "maxout_pieces": 2, "subword_features": True, "pretrained_vectors": None}
    path = tmp_path_factory.mktemp("pipeline")
    with use_ops("numpy"):
        # This language has few special cases, so it loads quickly.
        nlp = spacy.blank("xx", config={"nlp": {"before_creation": hook}})
        nlp.add_pipe("tagger", config={"model": {"tok2vec": encoder}}).add_label("NN")
        nlp.initialize()
        # spaCy saves the vectors through the current ops, which must be those of the vectors' device.
        nlp.to_disk(path)
        deactivate()
    return str(path)


@pytest.fixture
def texts(tmp_path):
    path = tmp_path / "my [texts].txt"
    path.write_text("One two three.\nFour\n")
    return path


def run(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def compare(*arguments, **options):
    return run("compare", *arguments, **options)


def compare_as_json(*arguments, **options):
    result = compare(*arguments, "--json", **options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    result = compare(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def row(output, name):
    """The cells of the first row of a table that has this name."""
    rows = ([cell.strip() for cell in re.split("[│|]", line)[1:-1]] for line in output.splitlines())
    return next(cells[1:] for cells in rows if cells[:1] == [name])
