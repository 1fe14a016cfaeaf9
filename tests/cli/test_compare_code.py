"""`--code`, and pipelines with components of the user's own."""

import json
import re
import textwrap

import pytest
import spacy
from comparing import compare, compare_as_json, no_gpu, refusal, run, texts
from thinc.api import use_ops

import ops_plugin
from ops_plugin.cli import doctor
from ops_plugin.device.cuda.diagnosis import Finding

__all__ = ["no_gpu", "texts"]

pytestmark = pytest.mark.usefixtures("no_gpu")

HEADER = """\
import os, warnings
from spacy.language import Language
from spacy.tokens import Span
from thinc.api import get_current_ops
"""
# It would clear the screen, and rich would read the rest as markup and as an emoji.
NOISE, SHOWN_NOISE = "\x1b[2J[/red]:smile:", r"\x1b[2J[/red]:smile:"


@pytest.fixture
def custom(tmp_path, request):
    """Gives a pipeline with one component, and the file that registers it. Each test has its own factory."""
    factory = re.sub(r"\W", "_", request.node.name)

    def make(source, name="mine"):
        code, folder = tmp_path / "functions.py", tmp_path / "pipeline"
        code.write_text(HEADER + textwrap.dedent(source).replace("FACTORY", repr(factory)))
        with use_ops("numpy"):
            nlp = spacy.blank("xx")
            nlp.to_disk(folder)
        config = nlp.config
        config["nlp"]["pipeline"], config["components"] = [name], {name: {"factory": factory}}
        config.to_disk(folder / "config.cfg")
        return folder, code

    return make


PRINTING = """
    print("importing")

    @Language.component(FACTORY)
    def printing(doc):
        print("annotating")
        os.write(1, b"from C")
        return doc
"""


def test_a_custom_component_needs_code_and_cannot_spoil_the_json(custom, texts, capfd):
    folder, code = custom(PRINTING)
    message = refusal(folder, texts)
    assert "Can't find factory for 'test_a_custom" in message
    assert "name that file with --code" in message

    result = compare(folder, texts, "-c", code, "--json")
    found = json.loads(result.stdout)
    assert found["not_accelerated"] == [{"component": "mine", "layer": None, "reason": "it is a function"}]
    assert list(found["sides"]["cpu"]["figures"]["component_times"]["components_us"]) == ["mine"]
    assert "importing\nannotating\n" in result.stderr
    at_descriptors = capfd.readouterr()
    assert (at_descriptors.out, "from C" in at_descriptors.err) == ("", True)


def test_an_unregistered_function_also_asks_for_code(custom, texts):
    folder, _ = custom("")
    config = folder / "config.cfg"
    config.write_text(config.read_text().replace("spacy.Tokenizer.v1", "my_tokenizer.v1"))
    assert re.search("'my_tokenizer.v1'.*name that file with --code", refusal(folder, texts))


def test_doctor_warms_a_custom_component_and_keeps_its_json_clean(custom, monkeypatch):
    folder, code = custom(PRINTING)
    monkeypatch.setattr(doctor, "examine", lambda gpu_id: [Finding("card", "GPU 0")])
    monkeypatch.setattr(doctor.gpu, "card_name", lambda: "Emulator")
    monkeypatch.setattr(doctor, "_run_kernel", lambda gpu_id: ops_plugin.activate("emulator"))

    def warm(*options):
        try:
            result = run("doctor", "--json", "--warm", folder, *options)
        finally:
            ops_plugin.deactivate()
        (check,) = (check for check in json.loads(result.stdout)["checks"] if check["name"] == "warm")
        return check, result

    check, result = warm()
    assert (result.exit_code, "E002" in check["found"], "--code" in check["fix"]) == (1, True, True)
    check, result = warm("--code", code)
    assert (result.exit_code, check["ok"]) == (0, True)
    assert "importing\nannotating\n" in result.stderr


@pytest.mark.parametrize("command", ["compare", "doctor"])
@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("absent.py", None, "absent.py does not exist"),
        ("code.txt", "", "code.txt is not a .py file"),
        ("code.py", "x = 1\ndef f(:", r"cannot import .*SyntaxError: .*\(code.py, line 2\)"),
        ("code.py", "\nimport absent", r"No module named 'absent'\n.*code.py\", line 2.*\n +import absent"),
        ("code.py", "raise SystemExit(0)", "cannot import .*SystemExit"),
    ],
    ids=["absent", "not Python", "syntax", "import", "exit"],
)
def test_a_file_that_cannot_be_imported(tmp_path, command, name, source, message):
    if source is not None:
        (tmp_path / name).write_text(source)
    result = run(command, "--json", "--code", tmp_path / name)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.search(message, result.stderr)
    assert "importlib" not in result.stderr


def test_an_error_in_a_component_names_its_side_and_line(custom, texts):
    folder, code = custom(f"""
        @Language.component(FACTORY)
        def failing(doc):
            if get_current_ops().name != "numpy":
                raise OSError({NOISE!r})
            return doc
    """)
    first, place, *_ = refusal(folder, texts, "-c", code).splitlines()
    assert first == f"Error: the Plugin (emulator) side failed: OSError: {SHOWN_NOISE}"
    assert place == f'  File "{code}", line 9, in failing'


def test_a_key_error_is_not_hidden_behind_spacys_advice_to_initialize(custom, texts):
    folder, code = custom("""
        class OnlyPipe:
            def __call__(self, doc): return {}["absent"]
            def pipe(self, docs, batch_size): return docs

        Language.factory(FACTORY, func=lambda nlp, name: OnlyPipe())
    """)
    assert re.search(
        "E109.*\nIt was caused by KeyError: 'absent'\n.*line 7", refusal(folder, texts, "-c", code)
    )


def test_an_error_outside_the_users_file_keeps_its_traceback(custom, texts):
    folder, code = custom("Language.component(FACTORY, func=lambda doc: None)")
    message = refusal(folder, texts, "-c", code)
    assert message.startswith("Error: the CPU side failed: TypeError")
    assert "Traceback (most recent call last)" in message


def test_a_component_that_drops_docs_is_refused(custom, texts):
    folder, code = custom("""
        class Filter:
            def __call__(self, doc): return doc
            def pipe(self, docs, batch_size): return (doc for doc in docs if len(doc) > 1)

        Language.factory(FACTORY, func=lambda nlp, name: Filter())
    """)
    assert "the pipeline gave 1 docs for 2 texts" in refusal(folder, texts, "-c", code)


def test_training_needs_a_trainable_component(custom, texts):
    folder, code = custom(PRINTING)
    assert "--train needs a trainable component" in refusal(folder, texts, "-c", code, "--train")


@pytest.mark.filterwarnings("always")
def test_differences_and_names_are_printed_as_plain_text(custom, tmp_path):
    source = f"""
        @Language.component(FACTORY)
        def by_backend(doc):
            warnings.warn({NOISE!r})
            if len(doc) > 1:
                doc.ents = [Span(doc, 0, 1, "A" if get_current_ops().name == "numpy" else {NOISE!r})]
            return doc
    """
    name = "\x1b\x07:smile:"
    folder, code = custom(source, name)
    path = tmp_path / "\x1b[1m.txt"
    path.write_text(f"Same\nAnn saw {NOISE} \u202e\x9b é\n", encoding="utf-8")
    result = compare(folder, path, "-c", code)
    assert (
        "Plugin (emulator) differs from the CPU on 1 of 2 texts, such as:\n"
        f"  {tmp_path}/\\x1b[1m.txt, line 2: Ann saw {SHOWN_NOISE} \\u202e\\x9b é\n"
        f'    Entities, "Ann": CPU: A; Plugin (emulator): {SHOWN_NOISE}\n'
    ) in result.stdout
    assert "Not accelerated:\n  \\x1b\\x07:smile:, since it is a function" in result.stdout
    assert result.stderr == f"Warning: {SHOWN_NOISE}\n"
    assert not re.search("[\x1b\x07\x9b\u202e]", result.output)


def test_a_layer_that_is_not_fused_is_named(tmp_path, texts):
    code = tmp_path / "layers.py"
    code.write_text(
        textwrap.dedent("""
            import spacy
            from thinc.api import Model, chain

            @spacy.registry.architectures("compare_test.Encoder.v1")
            def build():
                embed = spacy.registry.architectures.get("spacy.MultiHashEmbed.v2")(8, ["NORM"], [9], False)
                return chain(embed, Model("my_layer", lambda model, X, is_train: (X, None)))
        """)
    )
    spacy.util.import_file("layers", code)
    with use_ops("numpy"):
        nlp = spacy.blank("xx")
        nlp.add_pipe("tok2vec", config={"model": {"@architectures": "compare_test.Encoder.v1"}})
        nlp.initialize()
        nlp.to_disk(tmp_path / "pipeline")
    (obstacle,) = compare_as_json(tmp_path / "pipeline", texts, "-c", code)["not_accelerated"]
    assert obstacle == {"component": "tok2vec", "layer": "my_layer", "reason": "it has no fused form"}
