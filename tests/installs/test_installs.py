"""The project as users install it: in a fresh virtual environment, away from the checkout."""

import configparser
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest
from environment import HERE, ROOT, git_url, run
from packaging.requirements import Requirement

# What leans hardest on thinc's and spaCy's internals.
SHORT_SET = [
    "tests/test_activation.py",
    "tests/test_callbacks.py",
    "tests/nlp/training/test_alignment.py",
    "tests/nlp/components/test_components.py::test_matches_spacy",
    "tests/nlp/components/test_components.py::test_listeners_match_spacy",
    "tests/fusion/test_layers.py::test_matches_thinc",
    "tests/fusion/test_optimizer.py",
    "tests/nlp/parser/test_parser_components.py",
    "tests/nlp/parser/test_parser_decoding.py::test_arcs",
    "tests/nlp/parser/test_parser_decoding.py::test_entities",
    "tests/nlp/parser/test_parser_training.py::test_loss_and_gradients_are_spacys",
]


def oldest(name):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lines = f"{setup['options']['install_requires']}\n{setup['options.extras_require']['spacy']}".split()
    requirement = next(each for each in map(Requirement, lines) if each.name == name)
    return next(f"{name}=={bound.version}" for bound in requirement.specifier if bound.operator == ">=")


def test_the_oldest_thinc_and_spacy(fresh, wheel, sdist):
    fresh.install(
        wheel.as_uri(), "[spacy]", oldest("thinc"), oldest("spacy"), "pytest", "hypothesis", "ml_dtypes"
    )
    # Only the tests are unpacked, so they import the installed package.
    with tarfile.open(sdist) as archive:
        for member in archive:
            name = Path(*Path(member.name).parts[1:])
            if member.isfile() and name.parts[0] in ("tests", "registry.cfg"):
                (fresh.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (fresh.folder / name).write_bytes(archive.extractfile(member).read())
    fresh.run("pytest", "--quiet", "--tb=short", "-m", "not gpu", *SHORT_SET)
    assert "--precision" in fresh.run("spacy", "cuda", "--help")


def test_the_wheel_has_every_source_file_and_nothing_else(source, wheel):
    files = run("git", "ls-files", "ops_plugin", "kernels", cwd=source).split()
    expected = {name if name.startswith("ops_plugin/") else f"ops_plugin/{name}" for name in files}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("route", ["wheel", "sdist", "git_url"])
def test_the_main_job(fresh, route, source, request):
    url = git_url(source) if route == "git_url" else request.getfixturevalue(route).as_uri()
    fresh.install(url, "[spacy]")
    fresh.run("python", HERE / "main_job.py")
    # The job before has saved the pipeline that this one loads.
    stock, ours = (
        json.loads(fresh.run("python", *launcher, HERE / "plain_job.py"))
        for launcher in ([], ["-m", "ops_plugin", "--device", "emulator"])
    )
    assert stock[:2] == ["spacy.pipeline.dep_parser", "numpy"]
    assert ours == ["ops_plugin.nlp.components.parser.dependencies", "cuda-emulator", stock[2]]
    version = fresh.run("cuda-ops", "--version").split()[1]
    assert f"Version: {version}\n" in fresh.run("pip", "show", "thinc-cuda-ops")
    assert "compare" in fresh.run("cuda-ops", "--help")
    assert "--precision" in fresh.run("spacy", "cuda", "--help")
    check_annotate(fresh, url, expected=stock[2])


def check_annotate(fresh, url, expected):
    """`annotate` needs the `arrow` extra and nothing more, and its table says what stock's doc does."""
    (fresh.folder / "texts.csv").write_text(f"id,text\n007,{expected['text']}\n")
    command = "cuda-ops", "annotate", "pipeline", "texts.csv", "table", "--device=emulator", "--workers=2"
    assert "pip install pyarrow filelock" in fresh.run(*command, status=1)
    fresh.install(url, "[arrow]")
    assert "table has all 1 rows" in fresh.run(*command)
    [row] = pyarrow.parquet.read_table(fresh.folder / "table").to_pylist()
    assert row["id"] == "007"
    for column, key in {"offsets": "start", "tags": "tag", "heads": "head", "deps": "dep"}.items():
        assert row[column] == [token[key] for token in expected["tokens"]]


def test_thinc_alone_trains_from_a_config(fresh, wheel):
    fresh.install(wheel.as_uri(), "")
    fresh.run("python", HERE / "thinc_job.py")
    advice = fresh.run("cuda-ops", "compare", status=1).partition("Run: ")[2]
    assert f"{fresh.folder}/venv/bin/python" in advice
    assert "spacy>=" in advice
