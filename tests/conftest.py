"""Fixtures that cross a test with the devices, and the markers that select among tests."""

import functools
import gc
import os
from pathlib import Path
from unittest import mock

import catalogue
import pytest

# The emulator's arrays then behave as a card's do, here and in every subprocess. This must come before the
# emulator is imported. It changes nothing for a real card.
os.environ.setdefault("CUDA_OPS_STRICT_EMULATOR", "1")

pytest.register_assert_rewrite("ops.checks", "ops.launchers", "fusion.compare", "fusion.launchers")

MARKERS = (
    "gpu: needs a CUDA card, and is skipped without one",
    "huge: uses arrays past 2**31 elements, and up to 16 GB of GPU memory",
    "sanitizer: small shapes that reach every kernel, to run under compute-sanitizer",
)


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


@functools.cache
def gpu_problem():
    from ops_plugin.device.cuda import gpu

    return gpu.problem()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and gpu_problem():
        pytest.skip(f"no GPU: {gpu_problem()}")


@pytest.fixture(scope="session", autouse=True)
def quick_subprocesses():
    """It is a fixture so that pytest's own workers start without it. Gives PYTHONPATH as it was."""
    before = os.environ.get("PYTHONPATH", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("startup")), prepend=os.pathsep)
        # thinc and CuPy import these if they can, which is most of a process's start. On a card they stay,
        # since PyTorch and CuPy then share the CUDA libraries and the memory.
        if gpu_problem():
            patch.setenv("HIDDEN_PACKAGES", "torch ml_dtypes")
        yield before


@pytest.fixture(scope="session", autouse=True)
def quick_loading():
    """Most of the time to load a tiny pipeline goes on entry points, and on collecting among the imports."""
    gc.freeze()
    entry_points = functools.cache(catalogue.Registry._get_entry_points)
    with mock.patch.object(catalogue.Registry, "_get_entry_points", entry_points):
        yield


@pytest.fixture(autouse=True)
def own_allocator(request):
    """On a card, building a `PyTorchShim` makes CuPy take its memory from PyTorch, for the whole process."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    import cupy
    from thinc.backends import context_pools

    allocator, pools = cupy.cuda.get_allocator(), dict(context_pools.get())
    yield
    cupy.cuda.set_allocator(allocator)
    context_pools.set(pools)


@pytest.fixture
def tokenized_in_batches(monkeypatch):
    """The batch tokenizer otherwise waits until it has seen more text than a test has."""
    monkeypatch.setattr("ops_plugin.nlp.tokens.tokenizer.FEWEST_CHARACTERS", 0)
    monkeypatch.setattr("ops_plugin.nlp.tokens.tokenizer.CHARACTERS_PER_RULE", 0)


@pytest.fixture
def rules_always_pay(monkeypatch):
    """Where docs are made anyway, a test's few tokens and rules would otherwise be left to spaCy."""
    monkeypatch.setattr("ops_plugin.nlp.rules.caching._cost_of_columns", lambda *counts: -1)


@pytest.fixture
def on_cpu():
    """The test starts on the CPU, and leaves thinc as it found it."""
    from thinc.api import NumpyOps, get_current_ops, set_current_ops

    from ops_plugin import deactivate

    before = get_current_ops()
    set_current_ops(NumpyOps())
    yield
    deactivate()
    set_current_ops(before)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, on_cpu):
    """A name for `activate`. Until then thinc is untouched, so a test can run its reference first."""
    return request.param


@pytest.fixture(scope="session")
def emulator_ops():
    from ops_plugin.emulator_ops import EmulatorOps

    return EmulatorOps()


@pytest.fixture(scope="session")
def gpu_ops():
    """For tests that carry the `gpu` marker."""
    from ops_plugin.cuda_ops import CudaOps

    return CudaOps()


@pytest.fixture
def replays(ops, monkeypatch):
    """A list that gains an item for each replay. The emulator gets a large card's choice of products."""
    device, launched = ops._device, []
    make_graph = type(device).graph

    def counting_graph(self, commands):
        graph = make_graph(self, commands)
        launch = type(graph).launch

        class Counted(type(graph)):
            def launch(self):
                launched.append(len(commands))
                launch(self)

        graph.__class__ = Counted
        return graph

    monkeypatch.setattr(type(device), "graph", counting_graph)
    if ops.name == "cuda-emulator":
        monkeypatch.setattr(device, "multiprocessors", 132)
    return launched


@pytest.fixture(scope="session", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def ops(request):
    return request.getfixturevalue(f"{request.param}_ops")
