"""`install`, and the two ways to have it called in a program that never names the plugin."""

import json
import multiprocessing.spawn
import os
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import spacy
from serving import ATTRIBUTES, TEXTS, annotations, on_cpu
from spacy.lang.xx import MultiLanguage
from spacy.language import Language
from thinc.api import get_current_ops

import ops_plugin
from ops_plugin.device.cuda import gpu
from ops_plugin.fusion.fusing import precision_of
from ops_plugin.nlp.component import Stage
from ops_plugin.nlp.pipeline import models_of
from ops_plugin.nlp.runner.language import Runner


def is_accelerated(nlp):
    assert isinstance(nlp, Runner) == ("not accelerated" not in ops_plugin.explain(nlp))
    return isinstance(nlp, Runner)


@pytest.fixture
def installed():
    ops_plugin.install("emulator", precision="float16")
    yield
    ops_plugin.deactivate()


@pytest.fixture
def no_card(monkeypatch):
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "there is no driver")
    yield
    ops_plugin.deactivate()


class OwnLanguage(MultiLanguage):
    def __init__(self, greeting):
        super().__init__()
        self.greeting = greeting


@Language.factory("has_its_own_pipeline")
def make_with_own_pipeline(nlp, name):
    inner = MultiLanguage()
    inner.add_pipe("sentencizer")
    return inner


def test_a_loaded_pipeline_gives_stocks_answers(device, trained_folder):
    expected = on_cpu(trained_folder)
    assert ops_plugin.install(device) is get_current_ops()
    nlp = spacy.load(trained_folder)
    assert is_accelerated(nlp) and "parser: decodes in a kernel" in ops_plugin.explain(nlp)
    assert annotations(nlp.pipe(TEXTS)) == expected


BUILDERS = {
    "blank": lambda: spacy.blank("xx"),
    "class": MultiLanguage,
    "base class": Language,
    "subclass": lambda: OwnLanguage("hello"),
    "config": MultiLanguage.from_config,
    "thread": lambda: ThreadPoolExecutor(1).submit(MultiLanguage).result(),
}


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_built_pipeline_and_the_components_that_it_gains(installed, build):
    nlp = build()
    assert is_accelerated(nlp)
    # The fast form of `ner` is another object, and the caller must get that one.
    added = [nlp.add_pipe("sentencizer"), nlp.add_pipe("ner", "names", first=True)]
    assert added == [nlp.get_pipe("sentencizer"), nlp.get_pipe("names")]
    added.append(nlp.replace_pipe("sentencizer", "entity_ruler"))
    assert [isinstance(component, Stage) for component in added] == [True] * 3
    assert is_accelerated(nlp) and precision_of(models_of(nlp)) == "float16"


def test_a_sourced_component(installed, trained_folder):
    ops_plugin.install("emulator", precision="float32")
    source, nlp = spacy.load(trained_folder), spacy.blank("en")
    for name in source.pipe_names:
        nlp.add_pipe(name, source=source)
    assert is_accelerated(nlp)
    assert annotations(nlp.pipe(TEXTS)) == annotations(source.pipe(TEXTS))


def test_a_pipeline_that_a_factory_builds(installed):
    config = {"nlp": {"pipeline": ["inner"]}, "components": {"inner": {"factory": "has_its_own_pipeline"}}}
    assert is_accelerated(MultiLanguage.from_config(config).get_pipe("inner"))


def test_the_users_own_choices_outlast_add_pipe(installed):
    nlp = MultiLanguage()
    nlp.add_pipe("tagger")
    ops_plugin.accelerate(nlp, precision="float32").add_pipe("senter")
    assert precision_of(models_of(nlp)) == "float32"
    assert not isinstance(ops_plugin.restore(nlp).add_pipe("sentencizer"), Stage)


def test_a_failed_load_does_not_hold_back_later_pipelines(installed):
    with pytest.raises(ValueError, match="E956"):
        MultiLanguage.from_config({"nlp": {"pipeline": ["absent"]}})
    assert is_accelerated(MultiLanguage())


def test_what_is_saved_is_what_stock_saves(device, trained_folder, tmp_path):
    def saved_files(name, **options):
        nlp = spacy.load(trained_folder, **options)
        nlp.add_pipe("entity_ruler").add_patterns([{"label": "NAME", "pattern": "Ann"}])
        nlp.to_disk(tmp_path / name)
        files = (path for path in (tmp_path / name).rglob("*") if path.is_file())
        return {path.relative_to(tmp_path / name): path.read_bytes() for path in files}

    expected = saved_files("stock")
    ops_plugin.install(device)
    hooks = {
        "before_creation": {"@callbacks": "ops_plugin.activate.v1", "gpu_id": 99},
        "after_pipeline_creation": {"@callbacks": "ops_plugin.accelerate.v1"},
    }
    assert saved_files("ours") == saved_files("with hooks", config={"nlp": hooks}) == expected


def test_deactivate_undoes_install_and_activate_does_not(no_card):
    def bindings():
        return dict(vars(Language)), multiprocessing.spawn.get_preparation_data

    before = bindings()
    with pytest.warns(RuntimeWarning):
        ops_plugin.install()
    ops_plugin.activate("emulator")
    assert is_accelerated(MultiLanguage())
    ops_plugin.install("emulator")
    ops_plugin.deactivate()
    assert bindings() == before
    assert not is_accelerated(spacy.blank("xx"))


@pytest.mark.parametrize(
    ("options", "error"),
    [({"device": "tpu"}, ValueError), ({"precision": "half"}, ValueError), ({"device": "gpu"}, RuntimeError)],
)
def test_a_refused_install_changes_nothing(no_card, options, error):
    with pytest.raises(error):
        ops_plugin.install(**options)
    assert not is_accelerated(MultiLanguage())


def test_the_extension_with_no_card_says_why_once(no_card, trained_folder):
    expected = on_cpu(trained_folder)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ops_plugin.load_ipython_extension(None)
        for _ in range(2):
            nlp = spacy.load(trained_folder)
            assert annotations(nlp.pipe(TEXTS)) == expected
        nlp.add_pipe("senter")
    assert [str(each.message) for each in caught] == ["ops_plugin is running on the CPU: there is no driver"]
    assert ops_plugin.explain(nlp) == "no layer is fused, since its backend is numpy: there is no driver"
    ops_plugin.unload_ipython_extension(None)
    assert not is_accelerated(MultiLanguage())


def write(folder, files):
    for name, source in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(source))


def python(folder, *arguments, **environment):
    # The tests may be running from a checkout that is not installed.
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(ops_plugin.__file__).parents[1])])
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout, done.stderr


SELF_PORTRAIT = """
    import atexit, pickle, sys
    print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
    print(sorted(globals().keys() - {"__annotations__"}))
    print(vars(sys.modules["__main__"]) is globals(), {"thinc", "numpy"} & set(sys.modules))
    class Mine: ...
    atexit.register(lambda: print(pickle.dumps(Mine()), sys.argv))
    def end(): exec(sys.argv[1])
    end()
"""


@pytest.mark.parametrize(
    "program", ["folder/script.py", "link.py", "-m folder.script", "-m folder", "folder"]
)
def test_the_program_runs_as_under_python(tmp_path, program):
    write(tmp_path, dict.fromkeys(["folder/script.py", "folder/__main__.py"], SELF_PORTRAIT))
    (tmp_path / "link.py").symlink_to("folder/script.py")
    endings = "pass", "sys.exit(3)", "sys.exit('why')", "1 / 0", "raise KeyboardInterrupt"
    for ending, status in zip(endings, (0, 3, 1, 1, -2), strict=True):
        arguments = *program.split(), ending, "-m", "--device", "x", "--", "-h", "--d"
        expected = python(tmp_path, *arguments)
        assert expected[0] == status
        assert python(tmp_path, "-m", "ops_plugin", "--precision", "tf32", *arguments) == expected


@pytest.mark.parametrize("program", ["broken.py", "-m absent"])
def test_a_program_that_cannot_start_is_reported_as_by_python(tmp_path, program):
    write(tmp_path, {"broken.py": "def ("})
    assert python(tmp_path, "-m", "ops_plugin", *program.split()) == python(tmp_path, *program.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "name a script"), ("x.py", "no file"), ("--device tpu x", "choose from"), ("-m", "name a script")],
)
def test_bad_arguments_are_refused(tmp_path, arguments, message):
    status, _, errors = python(tmp_path, "-m", "ops_plugin", *arguments.split())
    assert status == 2 and message in errors


# Like Presidio, it looks for spaCy before it imports it, and loads a pipeline that its caller never sees.
LIBRARY = f"""
    import importlib.util
    assert importlib.util.find_spec("spacy")
    import spacy

    def analyze(folder, *components, **options):
        nlp = spacy.load(folder)
        for name in components:
            nlp.add_pipe(name)
        docs = list(nlp.pipe({TEXTS}, **options))
        return {{
            "parser": [type(nlp.get_pipe("parser")).__module__, nlp.get_pipe("parser").model.ops.name],
            "annotations": [doc.to_array({ATTRIBUTES}).tolist() for doc in docs],
            "marks": [doc.user_data.get("mark") for doc in docs],
        }}
"""
UNGUARDED = """
    import json, logging, sys, library, spacy
    log, MARK = logging.getLogger("mine"), "seen"

    @spacy.Language.component("marks")
    def marks(doc):
        log.debug("marking")
        doc.user_data["mark"] = MARK
        return doc

    print("starting", flush=True)
    print(json.dumps(library.analyze(sys.argv[1], "marks", n_process=2)))
"""
# As `uvicorn --workers` does, it leaves spaCy to the processes that it spawns.
SERVER = """
    import json, multiprocessing, sys

    def serve():
        import library
        print(json.dumps(library.analyze(sys.argv[1])))

    if __name__ == "__main__":
        multiprocessing.get_context("spawn").Process(target=serve).start()
"""


def launch(folder, source, device, pipeline, **environment):
    write(folder, {"library.py": LIBRARY, "program.py": source})
    return python(folder, "-m", "ops_plugin", "--device", device, "program.py", pipeline, **environment)


@pytest.mark.parametrize("source", [UNGUARDED, SERVER], ids=["n_process with no guard", "spawned child"])
def test_a_library_loads_its_own_pipeline(device, trained_folder, tmp_path, source):
    status, printed, errors = launch(tmp_path, source, device, trained_folder)
    assert (status, errors) == (0, "")
    *earlier, found = printed.splitlines()
    assert earlier == ["starting"] * (source is UNGUARDED)
    assert json.loads(found) == {
        "parser": [
            "ops_plugin.nlp.components.parser.dependencies",
            "cuda" if device == "gpu" else "cuda-emulator",
        ],
        "annotations": on_cpu(trained_folder),
        "marks": ["seen" if source is UNGUARDED else None] * len(TEXTS),
    }


# Python 3.14 starts processes in this way by default. Its fork server imports the script, as older ones do
# only if they are told its path under another key.
FORK_SERVER = """
    import multiprocessing.spawn, os, sys

    def report():
        import spacy
        print(IMPORTER == os.getpid(), type(spacy.blank("xx").add_pipe("sentencizer")).__module__)

    IMPORTER = os.getpid()
    if __name__ == "__main__":
        get_data = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: get_data(name) | {"main_path": __file__}
        if sys.argv[1]:
            multiprocessing.set_forkserver_preload([sys.argv[1]])
        multiprocessing.get_context("forkserver").Process(target=report).start()
"""


@pytest.mark.parametrize("preloaded", ["", "spacy"])
def test_a_fork_servers_child_imports_the_script_itself_and_is_accelerated(tmp_path, preloaded):
    printed = "True ops_plugin.nlp.rules.sentencizer\n"
    assert launch(tmp_path, FORK_SERVER, "emulator", preloaded) == (0, printed, "")


def test_a_script_can_still_hide_the_cards(trained_folder, tmp_path):
    source = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''" + textwrap.dedent(UNGUARDED)
    status, printed, errors = launch(tmp_path, source, "auto", trained_folder)
    assert (status, errors.count("ops_plugin is running on the CPU")) == (0, 1)
    assert json.loads(printed.splitlines()[-1])["annotations"] == on_cpu(trained_folder)


def test_a_program_that_must_have_a_card_stops_with_the_cause(trained_folder, tmp_path):
    status, printed, errors = launch(tmp_path, UNGUARDED, "gpu", trained_folder, CUDA_VISIBLE_DEVICES="")
    assert (status, printed) == (1, "")
    assert errors.splitlines()[-1].startswith("Error: ops_plugin cannot use the GPU: ")
