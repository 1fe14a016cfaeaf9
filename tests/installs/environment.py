"""A fresh virtual environment, and the commands that run in it."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(*command, cwd, status=0):
    # With PYTHONPATH, the checkout could stand in for a file that the install lacks.
    # The jobs are users' programs, which get the emulator's ordinary form.
    left_out = "PYTHONPATH", "CUDA_OPS_STRICT_EMULATOR"
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    # Most of the time of an install would go to compiling modules that no test imports.
    environment["PIP_COMPILE"] = "false"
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

    def packages(self):
        return set(self.run("pip", "freeze", "--exclude", "thinc-cuda-ops").splitlines())


def git_url(repository):
    # Older versions of pip refuse a named git URL that has no host.
    return repository.as_uri().replace("file://", "git+file://localhost", 1)
