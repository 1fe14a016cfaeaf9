import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import thinc.backends
import thinc.model
import thinc.optimizers
from thinc.api import Adam, CupyOps, Linear, NumpyOps, get_current_ops, require_cpu, require_gpu, use_ops
from thinc.backends import get_array_ops

import ops_plugin
from ops_plugin import CudaOps, activate, deactivate
from ops_plugin.device.cuda import gpu
from ops_plugin.emulator_ops import EmulatorOps

DEVICES = [("emulator", EmulatorOps), pytest.param("gpu", CudaOps, marks=pytest.mark.gpu)]

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "the driver is missing")


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def upstream_names():
    return [dict(vars(module)) for module in (thinc.backends, thinc.model, thinc.optimizers)]


@pytest.mark.parametrize(("device", "backend"), DEVICES)
def test_new_models_get_the_plugin_in_every_thread(device, backend):
    with ThreadPoolExecutor(1) as older_thread:
        assert type(older_thread.submit(get_current_ops).result()) is NumpyOps
        ops = activate(device)
        assert type(ops) is backend
        assert Linear().ops is ops
        assert in_new_thread(Linear).ops is ops
        assert older_thread.submit(Linear).result().ops is ops
        deactivate()
        assert type(older_thread.submit(get_current_ops).result()) is NumpyOps
    assert type(in_new_thread(get_current_ops)) is NumpyOps


@pytest.mark.parametrize(("device", "backend"), DEVICES)
def test_activation_is_idempotent_and_leaves_no_trace(device, backend):
    # The strict emulator's first backend introduces its arrays to thinc, for good.
    backend()
    names, ops_before = upstream_names(), get_current_ops()
    ops = activate(device)
    assert upstream_names() != names
    assert activate(device) is ops
    assert in_new_thread(lambda: activate(device)) is ops
    deactivate()
    deactivate()
    assert upstream_names() == names
    assert get_current_ops() is ops_before


@pytest.mark.parametrize(("device", "backend"), DEVICES)
def test_the_optimizer_gets_the_plugin(device, backend, monkeypatch):
    ops = activate(device)
    users = []
    adam = backend.adam

    def recording_adam(self, *args, **kwargs):
        users.append(type(self))
        return adam(self, *args, **kwargs)

    monkeypatch.setattr(backend, "adam", recording_adam)
    weights, _ = Adam(0.5)((0, "W"), ops.alloc1f(4), ops.alloc1f(4) + 0.25)
    assert users == [backend]
    numpy.testing.assert_allclose(ops.to_numpy(weights), -0.5, rtol=1e-4)


def test_a_thread_can_still_choose_another_backend():
    ops = activate("emulator")
    with use_ops("numpy"):
        assert type(get_current_ops()) is NumpyOps
        assert in_new_thread(get_current_ops) is ops
    assert get_current_ops() is ops
    require_cpu()
    assert type(get_current_ops()) is NumpyOps
    assert activate("emulator") is get_current_ops() is ops


def test_auto_warns_once_with_the_cause_and_uses_the_cpu(no_gpu):
    activate("emulator")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ops = activate()
        activate()
    assert [str(warning.message) for warning in caught] == [
        "ops_plugin is running on the CPU: the driver is missing"
    ]
    assert type(ops) is NumpyOps
    assert get_current_ops() is ops
    assert thinc.optimizers.get_array_ops is get_array_ops


def test_gpu_raises_with_the_cause_and_changes_nothing(no_gpu):
    ops = activate("emulator")
    with pytest.raises(RuntimeError, match="the driver is missing"):
        activate("gpu")
    assert get_current_ops() is ops


def test_new_threads_move_to_the_active_card(monkeypatch):
    cards = []
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: None)
    monkeypatch.setattr(gpu, "use_card", cards.append)
    monkeypatch.setattr(gpu, "current_card", lambda: 0)
    assert activate("gpu", gpu_id=3).device_id == 3
    cards.clear()
    in_new_thread(lambda: [Linear(), Linear()])
    assert cards == [3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda"}, "device.*'cuda'"),
        ({"gpu_id": -1}, "gpu_id.*-1"),
        ({"gpu_id": "0"}, "gpu_id.*'0'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        activate(**arguments)


def test_importing_the_package_imports_nothing_heavy():
    script = "import sys, ops_plugin; print(sorted({'cupy', 'numpy', 'spacy', 'thinc'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
    assert not hasattr(ops_plugin, "missing")


@pytest.mark.gpu
def test_thincs_ways_to_the_gpu_give_the_plugin_until_deactivated():
    def backends():
        with use_ops("numpy"):
            model = Linear(2, 2).initialize()
            model.to_gpu(0)
            require_gpu(0)
            return {type(get_current_ops()), type(model.ops), type(get_array_ops(model.get_param("W")))}

    activate("gpu")
    assert backends() == in_new_thread(backends) == {CudaOps}
    deactivate()
    assert backends() == {CupyOps}


@pytest.mark.gpu
def test_a_card_that_does_not_exist_is_named():
    with pytest.raises(RuntimeError, match="99"):
        activate("gpu", gpu_id=99)
