"""Loads every entry point without what Windows, macOS, or another thinc or spaCy may lack.

tests/test_imports.py runs this in a process of its own. It prints the harm that was done, as JSON.
"""

import json
import mmap
import os
import sys
import threading
from contextlib import contextmanager
from importlib.metadata import distribution

# These libraries are slow to import, and thinc runs without them.
sys.modules.update(cupy=None, torch=None)

import spacy.cli  # noqa: E402
import thinc.api  # noqa: E402
import typer  # noqa: E402
from typer.testing import CliRunner  # noqa: E402

ENTRY_POINTS = list(distribution("thinc-cuda-ops").entry_points)
# Audit events of a program that starts something, or writes to the disk.
ACTIONS = (
    "subprocess.",
    "os.mkdir",
    "os.fork",
    "os.exec",
    "os.putenv",
    "tempfile.",
    "ctypes.dlopen",
    "socket.",
)
UNDOCUMENTED = ("thinc.compat", "thinc.backends.cupy_ops", "thinc.backends.ops", "thinc.util")


def upstream_modules():
    return {name: each for name, each in sys.modules.items() if name.split(".")[0] in ("thinc", "spacy")}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def leave_posix():
    del os.register_at_fork, os.fork, os.getuid, mmap.MAP_PRIVATE
    sys.modules.update(fcntl=None, resource=None, pwd=None)
    os.environ["HOME"] = os.devnull
    for name in ("XDG_CACHE_HOME", "CUDA_OPS_CACHE_DIR", "CUPY_CACHE_DIR"):
        os.environ.pop(name, None)


@contextmanager
def without_private_names():
    modules = upstream_modules()
    hidden = {name: each for name, each in modules.items() if "._" in name or name in UNDOCUMENTED}
    names = [
        (module, name, value)
        for module in modules.values()
        for name, value in vars(module).items()
        if is_private(name)
    ]
    sys.modules.update(dict.fromkeys(hidden))
    for module, name, _ in names:
        delattr(module, name)
    yield
    sys.modules.update(hidden)
    for module, name, value in names:
        setattr(module, name, value)


def bindings():
    owners = [*upstream_modules().values(), spacy.Language, thinc.api.Model, thinc.api.Ops]
    return {f"{owner.__name__}.{name}": value for owner in owners for name, value in vars(owner).items()}


def failures_to_load(entry_points):
    for entry_point in entry_points:
        try:
            entry_point.load()
        except Exception as error:
            yield f"{entry_point.name}: {error!r}"


def failures_beside_another_command_line():
    """spaCy's commands may move, or be built on another library than Typer."""
    (command,) = (each for each in ENTRY_POINTS if each.group == "spacy_cli")
    app = spacy.cli.app
    for other_app, other_typer in ((object(), typer), (app, None)):
        sys.modules.pop(command.module, None)
        spacy.cli.app, sys.modules["typer"] = other_app, other_typer
        yield from failures_to_load([command])
    spacy.cli.app, sys.modules["typer"] = app, typer


def main():
    sys.dont_write_bytecode = True
    leave_posix()
    del sys.modules["cupy"]
    environment, before, actions = set(os.environ.items()), bindings(), []
    sys.addaudithook(lambda event, _: actions.append(event) if event.startswith(ACTIONS) else None)
    with without_private_names():
        failures = list(failures_to_load(ENTRY_POINTS))
    failures += failures_beside_another_command_line()
    after = bindings()
    harm = {
        "failures": failures,
        "environment": sorted(environment ^ set(os.environ.items())),
        "actions": list(actions),
        "threads": [each.name for each in threading.enumerate() if each is not threading.main_thread()],
        "rebound": [name for name, value in before.items() if after.get(name) is not value],
    }
    spacy.blank("en").to_disk("blank")
    ran = {
        "backend": thinc.api.get_ops("numpy").name,
        "words": len(spacy.load("blank")("Two words")),
        "command": CliRunner().invoke(spacy.cli.app, ["info", "--help"]).exit_code,
    }
    print(json.dumps({**harm, "ran": ran}))


if __name__ == "__main__":
    main()
