"""The project as users install it: in a fresh virtual environment, away from the checkout."""

import configparser
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# What leans hardest on thinc's and spaCy's internals.
SHORT_SET = [
    "tests/test_activation.py",
    "tests/test_callbacks.py",
    "tests/pipes/docs/test_alignment.py",
    "tests/pipes/components/test_components.py::test_matches_spacy",
    "tests/pipes/components/test_components.py::test_listeners_match_spacy",
    "tests/fusion/test_layers.py::test_matches_thinc",
    "tests/fusion/test_optimizer.py",
    "tests/pipes/test_parser_components.py",
    "tests/pipes/test_parser_decoding.py::test_arcs",
    "tests/pipes/test_parser_decoding.py::test_entities",
    "tests/pipes/test_parser_training.py::test_loss_and_gradients_are_spacys",
]


def run(*command, cwd, status=0):
    # With PYTHONPATH, the checkout could stand in for a file that the install lacks.
    # The jobs are users' programs, which get the emulator's ordinary form.
    left_out = "PYTHONPATH", "CUDA_OPS_STRICT_EMULATOR"
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    done = subprocess.run(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert done.returncode == status, done.stdout
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", "venv", cwd=folder)

    def run(self, program, *arguments, status=0):
        return run(self.folder / "venv/bin" / program, *arguments, cwd=self.folder, status=status)

    def install(self, url, extras, *others):
        self.run("pip", "install", "--quiet", f"thinc-cuda-ops{extras} @ {url}", *others)
        self.run("pip", "check")


@pytest.fixture
def fresh(tmp_path):
    yield Environment(tmp_path)
    # pytest keeps its folders, and CUDA's libraries take gigabytes.
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files as they are now. Building in the checkout would pick up stale build files."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def dist(source):
    """`build` makes the sdist, then the wheel from the sdist."""
    run(sys.executable, "-m", "build", cwd=source)
    return source / "dist"


@pytest.fixture(scope="module")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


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
    # Older versions of pip refuse a named git URL that has no host.
    git_url = source.as_uri().replace("file://", "git+file://localhost", 1)
    url = git_url if route == "git_url" else request.getfixturevalue(route).as_uri()
    fresh.install(url, "[spacy]")
    fresh.run("python", HERE / "main_job.py")
    assert "compare" in fresh.run("cuda-ops", "--help")
    assert "--precision" in fresh.run("spacy", "cuda", "--help")


def test_thinc_alone_trains_from_a_config(fresh, wheel):
    fresh.install(wheel.as_uri(), "")
    fresh.run("python", HERE / "thinc_job.py")
    assert "thinc-cuda-ops[spacy]" in fresh.run("cuda-ops", "compare", status=1)


def test_the_cuda12x_extra_brings_the_libraries(fresh, wheel):
    fresh.install(wheel.as_uri(), "[cuda12x]")
    fresh.run("python", HERE / "cuda_job.py")
