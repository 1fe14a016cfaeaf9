import re
import sys

import pytest
import spacy
from thinc.api import NumpyOps, use_ops
from typer.testing import CliRunner

from ops_plugin import deactivate
from ops_plugin.cli import main
from ops_plugin.cli.app import app
from ops_plugin.cli.sides import choose_sides
from ops_plugin.device.cuda import gpu
from ops_plugin.emulator_ops import EmulatorOps


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "the driver is missing")


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """An untrained tagger whose saved config switches the plugin on."""
    hook = {"@callbacks": "ops_plugin.activate.v1", "device": "emulator"}
    path = tmp_path_factory.mktemp("pipeline")
    with use_ops("numpy"):
        nlp = spacy.blank("en", config={"nlp": {"before_creation": hook}})
        nlp.add_pipe("tagger").add_label("NN")
        nlp.initialize()
        # spaCy saves the vectors through the current ops, which must be those of the vectors' device.
        nlp.to_disk(path)
        deactivate()
    return str(path)


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


def row(output, name):
    line = next(line for line in output.splitlines() if name in line)
    return [cell.strip() for cell in re.split("[│|]", line)[2:-1]]


def test_no_arguments_and_no_gpu(no_gpu):
    result = compare("--train")
    assert result.exit_code == 0
    assert row(result.output, "Same weights twice") == ["yes", "yes"]
    assert "No GPU: the driver is missing." in result.output
    cpu_speed, emulator_speed = row(result.output, "Words per second")
    assert re.fullmatch(r"[\d,]+", cpu_speed)
    assert emulator_speed == "not timed"
    for kind in ("Tags", "Arcs", "Entities"):
        assert row(result.output, kind)[1:] == ["100.00%"]


@pytest.mark.gpu
def test_no_arguments_on_a_gpu():
    output = compare("--train").output
    assert row(output, "Same weights twice")[2] == "yes"
    assert [bool(re.fullmatch(r"[\d,]+", cell)) for cell in row(output, "Words per second")] == [True] * 3
    for kind in ("Tags", "Arcs", "Entities"):
        assert row(output, kind)[1:] == ["100.00%"] * 2


def test_a_users_pipeline_and_texts(no_gpu, pipeline, tmp_path):
    (tmp_path / "my [texts].txt").write_text("One two three.\nFour\n")
    output = compare(pipeline, tmp_path / "my [texts].txt").output
    assert f"Texts: 2 (5 words) from {tmp_path}/my [texts].txt" in output
    assert row(output, "Tags") == ["5", "100.00%"]
    assert "Entities" not in output


def test_a_saved_hook_does_not_move_the_cpu_side(pipeline):
    backends = []
    for side in choose_sides(has_gpu=False):
        with side.open(pipeline) as nlp:
            backends.append(type(nlp.get_pipe("tagger").model.ops))
    assert backends == [NumpyOps, EmulatorOps]


def test_no_gpu_and_no_compiler(no_gpu, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = compare()
    assert result.exit_code == 1
    assert "the driver is missing" in result.stderr
    assert "apt install g++" in result.stderr


def test_a_text_past_max_length_is_refused(no_gpu, pipeline, tmp_path):
    (tmp_path / "long.txt").write_text("Short.\n" + "a" * 1_000_001)
    result = compare(pipeline, tmp_path / "long.txt")
    assert result.exit_code == 1
    assert "long.txt, line 2: the text has 1,000,001 characters" in result.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("xx_absent", "spacy download xx_absent"), (__file__, "is a file"), ("numpy", "has no config.cfg")],
    ids=["missing", "file", "other package"],
)
def test_what_is_not_a_pipeline_is_refused(no_gpu, name, message):
    result = compare(name)
    assert result.exit_code == 1
    assert message in result.stderr


def test_without_spacy_the_command_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(SystemExit, match=r"pip install 'thinc-cuda-ops\[spacy\]'"):
        main()
