"""Graphs are built node by node, so that no other thread notices."""

import ctypes
import importlib.util
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import cupy
import numpy
import pytest

from ops_plugin.device.base import TABLE_WORDS
from ops_plugin.device.cuda import graph, graph_nodes
from ops_plugin.device.graph import Clear, Copy, Launch
from ops_plugin.device.recorder import Recorder
from ops_plugin.ops.batching import flatten

# Every handle and address needs more than 32 bits, which is all that ctypes passes unless it is told.
CONTEXT, KERNEL, ON_HOST, ON_CARD = (n * 10**10 for n in range(1, 5))
GRAPH = 0x100000001


@pytest.fixture(scope="module")
def fake_driver(tmp_path_factory):
    in_wheels = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/include/cuda.h")]
    if not (headers := in_wheels or list(Path("/usr/local").glob("cuda*/include/cuda.h"))):
        pytest.skip("no CUDA headers")
    source, library = (
        Path(__file__).with_name("fake_driver.cpp"),
        tmp_path_factory.mktemp("driver") / "fake.so",
    )
    subprocess.run(["c++", "-shared", "-fPIC", "-I", headers[0].parent, source, "-o", library], check=True)
    driver = ctypes.CDLL(str(library))
    driver.described_nodes.restype = ctypes.c_char_p
    return driver


@pytest.fixture
def card(monkeypatch):
    """A private copy of the module, which needs no cuBLAS."""
    monkeypatch.setitem(vars(cupy.cuda), "cublas", Mock())
    spec = importlib.util.find_spec("ops_plugin.device.cuda.card")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def runtime(card, fake_driver, monkeypatch):
    """A mock of CuPy's runtime, under a fake driver."""
    runtime, driver = Mock(), Mock(ctxGetCurrent=lambda: CONTEXT, CUDADriverError=RuntimeError)
    for module in (card, graph, graph_nodes):
        monkeypatch.setattr(module, "runtime", runtime)
    monkeypatch.setattr(card, "_pinned_array", numpy.zeros)
    monkeypatch.setattr(graph, "Event", runtime.Event)
    monkeypatch.setattr(graph, "get_current_stream", lambda: Mock(ptr=7))
    monkeypatch.setattr(graph_nodes, "driver", driver)
    monkeypatch.setattr(graph_nodes, "_driver_library", lambda: fake_driver)
    return runtime


def card_with_kernel(card, handle):
    device = object.__new__(card.Card)
    device._per_thread = card._PerThread()
    device._launchers = {}
    device._functions = {("family", "name"): (handle, None)}
    return device


def test_the_driver_gets_a_chain_of_nodes(card, fake_driver, runtime):
    commands = [
        Clear(ON_CARD, 5 * 10**9),
        Copy(ON_CARD, ON_HOST, 24, True),
        Clear(ON_CARD, 0),
        Launch(("family", "name"), (3,), (256,), (ON_CARD, None, 0.5)),
        Launch(("family", "name"), (4, 5), (32, 8), (-1, 2, 1.5)),
        Copy(ON_HOST, ON_CARD, 0, False),
        Copy(ON_HOST, ON_CARD, 8, False),
    ]
    built = card_with_kernel(card, KERNEL).graph(commands)
    assert fake_driver.described_nodes().decode().splitlines() == [
        f"clear 5000000000 at {ON_CARD} in {CONTEXT} after",
        f"copy 24 host {ON_HOST} device {ON_CARD} in {CONTEXT} after 1",
        f"kernel {KERNEL} grid 3 1 1 block 256 1 1 with {ON_CARD} 0 0.5 after 2",
        f"kernel {KERNEL} grid 4 5 1 block 32 8 1 with -1 2 1.5 after 3",
        f"copy 8 device {ON_CARD} host {ON_HOST} in {CONTEXT} after 4",
    ]
    runtime.graphInstantiate.assert_called_once_with(GRAPH)
    runtime.graphDestroy.assert_called_once_with(GRAPH)
    built.launch()
    runtime.graphLaunch.assert_called_once_with(runtime.graphInstantiate.return_value, 7)
    del built
    runtime.graphExecDestroy.assert_called_once_with(runtime.graphInstantiate.return_value)


def test_a_table_lies_where_the_driver_reads_the_last_parameter(card, runtime, monkeypatch):
    def read_parameters(*arguments):
        pointers = (ctypes.c_void_p * 3).from_address(arguments[-2])
        first, second = (ctypes.c_int64.from_address(pointers[i]).value for i in range(2))
        seen.append([first, second, *(ctypes.c_int64 * TABLE_WORDS).from_address(pointers[2])])

    device, seen, table = card_with_kernel(card, KERNEL), [], list(range(-2, TABLE_WORDS - 2))
    monkeypatch.setattr(card, "_launch_kernel", read_parameters)
    monkeypatch.setattr(card, "get_current_stream", Mock())
    # A graph gives the same kernel its table as further arguments.
    device.graph([Launch(("family", "name"), (1,), (1,), (0, 0, *[7] * TABLE_WORDS))])
    device.launch_with_table(("family", "name"), (1,), (1,), (ON_CARD, 0), table)
    assert seen == [[ON_CARD, 0, *table]]


def test_a_list_can_be_joined_in_a_recording(ops):
    recorder, rows = Recorder(ops._device), numpy.arange(600 * 4, dtype="float32").reshape(600, 4)
    parts = ops.unflatten(ops._device.upload(rows), [2] * 300)
    joined = flatten(recorder, parts)
    with recorder.finish() as replay:
        replay.launch()
        replay.wait()
        assert ops.to_numpy(joined).tolist() == rows.tolist()


def test_a_node_that_is_refused_leaves_no_graph(card, runtime):
    with pytest.raises(RuntimeError):
        card_with_kernel(card, 0).graph([Launch(("family", "name"), (1,), (1,), (0, 0, 0.0))])
    runtime.graphDestroy.assert_called_once_with(GRAPH)
    assert not runtime.graphInstantiate.called


def doubling_graph(device):
    """A recording with every kind of node, its input, and its output."""
    recorder = Recorder(device)
    X, Y = recorder.input((4, 8), "float32"), recorder.output((4, 8), "float32")
    twice = recorder.upload(2 * numpy.eye(8, dtype="float32"))
    matrices = [(address, 8, False) for address in (Y.address, X.address, recorder.address(twice))]
    recorder.zeros(0, "float32")
    recorder.gemm(twice.dtype, 4, 8, 8, *matrices, accumulate=True)
    return recorder.finish(), X.on_host, Y.on_host


def test_another_thread_may_wait_for_the_card_while_graphs_are_built(ops):
    def wait_again_and_again():
        while not is_over.wait(1e-4):
            if ops.device_type == "gpu":
                ops.xp.cuda.runtime.deviceSynchronize()

    def build_and_replay():
        for n in range(100):
            recording, X, Y = doubling_graph(ops._device)
            for value in (n, n + 0.5):
                with recording as replay:
                    X[:] = value
                    replay.launch()
                    replay.wait()
                    assert (2 * value == Y).all()

    is_over = threading.Event()
    with ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(wait_again_and_again)
        try:
            threads.submit(build_and_replay).result()
        finally:
            is_over.set()
        waiting.result()
