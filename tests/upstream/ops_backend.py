"""A pytest plugin that puts our backend in CupyOps's place in thinc's test_ops.py.

Only that module's lists of backends and its own `CupyOps` name change. The current ops do not.
"""

import pytest
from thinc.api import CupyOps, get_ops

CANNOT_APPLY = {
    "test_compare_activations_to_torch": "fails on NumPy 2.4 and later, whatever the backend",
    "test_ops_consistency": "forbids a backend to have methods that Ops lacks",
    "test_lstm_forward_training": "expects host arrays from every backend",
}
# It asserts that get_ops("cupy") gives a CupyOps, which is about stock and must stay true.
NEEDS_STOCK_NAME = "test_get_ops"
OURS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--thinc-backend", default="cuda", help="the name that get_ops knows it by")


def our_ops(config):
    if OURS not in config.stash:
        config.stash[OURS] = get_ops(config.getoption("thinc_backend"))
    return config.stash[OURS]


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    ops = our_ops(metafunc.config)
    # The parametrize marks hold these very lists, so they are changed in place.
    for backends in (metafunc.module.XP_OPS, metafunc.module.ALL_OPS):
        if ops not in backends:
            backends[:] = [other for other in backends if not isinstance(other, CupyOps)]
            backends.insert(1, ops)


def pytest_make_parametrize_id(config, val):
    return "ours" if val is our_ops(config) else None


def pytest_collection_modifyitems(items):
    for item in items:
        if item.originalname in CANNOT_APPLY:
            item.add_marker(pytest.mark.skip(reason=CANNOT_APPLY[item.originalname]))


@pytest.fixture(autouse=True)
def replace_cupy_ops_name(request, monkeypatch):
    if request.node.originalname != NEEDS_STOCK_NAME:
        monkeypatch.setattr(request.module, "CupyOps", type(our_ops(request.config)))


def passes_on_ours(config):
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("passed", [])
    return sum("ours" in report.nodeid.partition("[")[2] for report in reports)


def pytest_sessionfinish(session):
    # Should thinc stop using those lists, a run that never touched our backend must not pass.
    is_worker = hasattr(session.config, "workerinput")
    if not is_worker and session.exitstatus == pytest.ExitCode.OK and not passes_on_ours(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for name, reason in CANNOT_APPLY.items():
        terminalreporter.line(f"Skipped {name}: {reason}")
    terminalreporter.line(f"{passes_on_ours(config)} tests passed on {config.getoption('thinc_backend')}")
