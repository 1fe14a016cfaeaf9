"""A call that is interrupted leaves nothing behind for the next one."""

from functools import partial

import pytest

from ops_plugin.device import report as reports


class LaggingQueue:
    """Holds the emulator's kernels back until the host waits, and reuses one report, as a card does."""

    def __init__(self, device, monkeypatch):
        self.kernels, self.n_waits = [], 0
        launch, first = device.launch, device.report()
        first.read()
        memory = reports.ReportMemory(first._words, first.address, self.wait)
        monkeypatch.setattr(
            device, "launch", lambda *arguments: self.kernels.append(partial(launch, *arguments))
        )
        monkeypatch.setattr(device, "report", lambda: memory.new_report(self.wait))

    def wait(self):
        self.n_waits += 1
        while self.kernels:
            self.kernels.pop(0)()


def table(ops):
    return ops.asarray2f([[1, 2], [3, 4]])


# Each call is valid with 1, and refused with 7.
CALLS = {
    "gather_add": lambda ops, n: partial(ops.gather_add, table(ops), ops.asarray2i([[n]])),
    "scatter_add": lambda ops, n: partial(ops.scatter_add, table(ops), ops.asarray1i([0, n]), table(ops)),
    "backprop_maxout": lambda ops, n: partial(
        ops.backprop_maxout, table(ops), ops.asarray2i([[0, n]] * 2), 2
    ),
    "invert_permutation": lambda ops, n: partial(ops.invert_permutation, ops.asarray1i([n, 0])),
}
each_call = pytest.mark.parametrize("name", CALLS)


def interrupt(call, monkeypatch):
    """Ctrl-C arrives after the launch, and before the wait."""

    def press_ctrl_c(report):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(reports.Report, "wait", press_ctrl_c)
        call()


@each_call
def test_the_next_call_does_not_get_the_error(emulator_ops, name, monkeypatch):
    ops = emulator_ops
    expected = ops.to_numpy(CALLS[name](ops, 1)()).tolist()
    bad, good = CALLS[name](ops, 7), CALLS[name](ops, 1)
    queue = LaggingQueue(ops._device, monkeypatch)
    interrupt(bad, monkeypatch)
    result = good()
    queue.wait()
    assert ops.to_numpy(result).tolist() == expected


@pytest.mark.gpu
@each_call
def test_the_next_call_does_not_get_the_error_on_a_busy_card(gpu_ops, name, monkeypatch):
    ops = gpu_ops
    expected = ops.to_numpy(CALLS[name](ops, 1)()).tolist()
    bad, good = CALLS[name](ops, 7), CALLS[name](ops, 1)
    X, product = ops.alloc2f(4096, 4096), ops.alloc2f(4096, 4096)
    for _ in range(20):
        ops.gemm(X, X, out=product)
    interrupt(bad, monkeypatch)
    assert ops.to_numpy(good()).tolist() == expected


def test_only_an_interrupt_costs_a_wait(emulator_ops, monkeypatch):
    ops = emulator_ops
    X, ids, no_ids = table(ops), ops.asarray2i([[1]]), ops.asarray1i([])
    queue = LaggingQueue(ops._device, monkeypatch)
    for _ in range(2):
        ops.gather_add(X, [[1]])
        ops.gather_add(X, ids[:0])
        ops.scatter_add(X, no_ids, X[:0])
        ops.backprop_maxout(X, [[0, 1], [1, 0]], 2)
        ops.invert_permutation([1, 0])
        ops.invert_permutation(no_ids)
    assert queue.n_waits == 0
    for _ in range(2):
        ops.gather_add(X, ids)
    assert queue.n_waits == 2
