"""Pins a release: installs that commit apart, and records what it offers and what it saves."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent


def record(folder):
    from . import saved, surface

    folder.mkdir(exist_ok=True)
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(surface.describe().items())]
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    saved.save(folder)


def pin(commit):
    name = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=HERE, text=True).strip()
    with TemporaryDirectory() as scratch:
        source, site = Path(scratch, "source.tar"), Path(scratch, "site")
        subprocess.run(["git", "archive", "--output", source, commit], cwd=HERE.parents[1], check=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, source]
        subprocess.run(install, check=True)
        # The release comes first on the path, ahead of the checkout's own install.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(site), str(HERE.parent)])}
        code = f"from releases.__main__ import HERE, record; record(HERE / {name!r})"
        subprocess.run([sys.executable, "-c", code], cwd=scratch, env=environment, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.releases", description=__doc__)
    parser.add_argument("commit")
    pin(parser.parse_args().commit)
