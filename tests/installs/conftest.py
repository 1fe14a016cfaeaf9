"""The project in each form that users install it from."""

import shutil
import sys

import pytest
from environment import ROOT, Environment, run


@pytest.fixture
def fresh(tmp_path):
    yield Environment(tmp_path)
    # pytest keeps its folders, and CUDA's libraries take gigabytes.
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="session")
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


@pytest.fixture(scope="session")
def dist(source):
    """`build` makes the sdist, then the wheel from the sdist."""
    run(sys.executable, "-m", "build", cwd=source)
    return source / "dist"


@pytest.fixture(scope="session")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="session")
def sdist(dist):
    return next(dist.glob("*.tar.gz"))
