"""A pytest plugin that runs whole suites on one backend, and notes which tests fail.

With the plugin, every pipeline is accelerated as components are added, and every model as it is initialized.
"""

import threading
from pathlib import Path

import pytest
from spacy.language import Language
from thinc.api import Model, require_cpu, require_gpu

import ops_plugin


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["gpu", "emulator", "stock-gpu", "stock-emulator"])
    parser.addoption("--failures", type=Path, help="gets the id of each test that fails")
    parser.addoption("--only-from", type=Path, help="run only the ids in this file")


def short_id(item_or_report):
    """The same wherever the package is installed."""
    path, _, name = item_or_report.nodeid.partition("::")
    return f"{Path(path).name}::{name}"


def pytest_collection_modifyitems(config, items):
    if path := config.getoption("only_from"):
        wanted = set(path.read_text().splitlines())
        items[:] = [item for item in items if short_id(item) in wanted]


def pytest_terminal_summary(terminalreporter, config):
    reports = [report for kind in ("failed", "error") for report in terminalreporter.stats.get(kind, [])]
    config.getoption("failures").write_text(
        "".join(f"{name}\n" for name in sorted(set(map(short_id, reports))))
    )


def accelerating_add_pipe(add_pipe):
    def add(nlp, *arguments, **options):
        added = add_pipe(nlp, *arguments, **options)
        place = [pipe is added for _, pipe in nlp.components].index(True)
        return ops_plugin.accelerate(nlp).components[place][1]

    return add


def accelerating_initialize(initialize):
    outermost = threading.Lock()

    def run(model, *arguments, **options):
        if not outermost.acquire(blocking=False):
            return initialize(model, *arguments, **options)
        try:
            return initialize(ops_plugin.accelerate(model), *arguments, **options)
        finally:
            outermost.release()

    return run


def pytest_sessionstart(session):
    if not session.config.getoption("backend").startswith("stock"):
        Language.add_pipe = accelerating_add_pipe(Language.add_pipe)
        Model.initialize = accelerating_initialize(Model.initialize)
    switch_on(session.config)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # Some tests switch the backend and leave it so.
    switch_on(item.config)


def switch_on(config):
    backend = config.getoption("backend")
    if backend.startswith("stock"):
        require_gpu() if backend == "stock-gpu" else require_cpu()
    else:
        ops_plugin.activate(backend)
