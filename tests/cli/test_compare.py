"""`cuda-ops compare` without a GPU."""

import sys

import pytest
from comparing import compare, compare_as_json, no_gpu, pipeline, refusal, row, texts
from thinc.api import NumpyOps

from ops_plugin.cli import main
from ops_plugin.cli.sides import choose_sides
from ops_plugin.emulator_ops import EmulatorOps
from ops_plugin.fusion.fusing import precision_of

__all__ = ["no_gpu", "pipeline", "texts"]

pytestmark = pytest.mark.usefixtures("no_gpu")


def test_no_arguments_and_no_gpu():
    result = compare("--train")
    assert result.exit_code == 0
    assert row(result.output, "Same weights twice") == ["yes", "yes"]
    assert "No GPU: the driver is missing." in result.output
    assert result.stdout.startswith("There is no GPU to time.")
    assert "the same as the CPU's on" in result.stdout.splitlines()[1]
    for timing in ("per second", "median ms", "Microseconds"):
        assert timing not in result.output
    for kind in ("Tags", "Arcs", "Entities"):
        assert row(result.output, kind)[1:] == ["100.00%"]
    assert "Every component was accelerated." in result.output
    assert "times as fast" not in result.output


def test_a_users_pipeline_and_texts(pipeline, texts):
    output = compare(pipeline, texts).output
    assert f"Texts: 2 (5 words) from {texts}" in output
    assert row(output, "Tags") == ["5", "100.00%"]
    for absent in ("Entities", "unread", "had time for", "differs"):
        assert absent not in output


def test_a_field_of_standard_input_up_to_a_number_of_words(pipeline):
    records = '{"body": "One two"}\n{"body": "three"}\n{"body": "four"}\n'
    output = compare(
        pipeline, "-", "--format", "jsonl", "--field", "body", "--max-words", 3, input=records
    ).output
    assert "Texts: 2 (3 words) from standard input\nThe rest was left unread. --max-words" in output


def test_the_emulator_gets_only_the_start_of_a_long_text(pipeline, texts):
    texts.write_text("word " * 100_000)
    output = compare(pipeline, texts, "--cpu-seconds", 0).output
    assert "The emulator had time for the first 200 words. --cpu-seconds" in output
    assert row(output, "Tags") == ["200", "100.00%"]


def test_json_has_no_figures_for_the_emulator(pipeline, texts):
    found = compare_as_json(pipeline, texts, "-b", 1, "--precision", "tf32")
    assert (found["gpu"], found["gpu_problem"]) == (None, "the driver is missing")
    assert (found["batch_size"], found["precision"], found["speed_up"]) == (1, "tf32", {})
    assert found["compared"] == {"texts": 2, "words": 5, "is_all": True, "annotations": {"Tags": 5}}
    assert list(found["sides"]) == ["cpu", "emulator"]
    assert found["sides"]["emulator"]["figures"] is None
    assert found["sides"]["emulator"]["likeness"]["agreement"] == {"Tags": {"same": 5, "total": 5}}


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16", "bfloat16"])
def test_each_side_has_its_backend_and_settings_whatever_the_saved_hook_says(pipeline, precision):
    found = []
    for side in choose_sides(pipeline, has_gpu=False, precision=precision, batch_size=7):
        with side.open() as nlp:
            model = nlp.get_pipe("tagger").model
            found.append((type(model.ops), precision_of([model]), nlp.batch_size))
    assert found == [(NumpyOps, "float32", 7), (EmulatorOps, precision, 7)]


def test_no_gpu_and_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    message = refusal()
    assert "the driver is missing" in message
    assert "apt install g++" in message


def test_a_text_past_max_length_is_refused(pipeline, texts):
    texts.write_text("Short.\n" + "a" * 1_000_001)
    assert "[texts].txt, line 2: the text has 1,000,001 characters" in refusal(pipeline, texts)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["xx_absent"], "spacy download xx_absent"),
        ([__file__], "is a file"),
        (["numpy"], "has no config.cfg"),
        (["--precision", "int8"], "--precision must be one of 'float32', 'tf32', 'float16', 'bfloat16'"),
        (["--field", "body"], "--field is for your own texts"),
        (["\x1b[2Jx"], r"Error: \x1b[2Jx is neither"),
    ],
    ids=["missing", "file", "other package", "precision", "field", "escape"],
)
def test_bad_arguments_are_refused(arguments, message):
    assert message in refusal(*arguments, "--json")


@pytest.mark.parametrize("option", ["--batch-size", "--max-words"])
def test_sizes_must_be_positive(option):
    result = compare(option, 0)
    assert result.exit_code == 2
    assert option in result.stderr


def test_without_spacy_the_command_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(SystemExit, match=r"cuda-ops needs spacy.*pip install"):
        main()
