"""Once CuPy takes its memory from PyTorch, that memory is on the card whichever backend is current."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
from thinc.api import use_ops
from thinc.backends import _cupy_allocators

from ops_plugin import cuda_ops
from ops_plugin.device.cuda import gpu


def test_thincs_allocator_asks_for_the_current_card(monkeypatch):
    torch, libraries = pytest.importorskip("torch"), Mock()
    for name in ("torch", "cupy"):
        monkeypatch.setattr(_cupy_allocators, name, getattr(libraries, name))
    monkeypatch.setattr(_cupy_allocators, "get_torch_default_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(gpu, "current_card", lambda: 3)
    cuda_ops._fit_to_this_machine.__wrapped__()
    with use_ops("cpu"):
        _cupy_allocators.cupy_pytorch_allocator(4096)
    assert libraries.torch.zeros.call_args.kwargs["device"] == torch.device("cuda", 3)


# Each batch is larger than the last, so that the pool has to ask PyTorch for a new block.
AWAY_FROM_THE_BACKEND = """
import sys
import cupy, numpy, torch, ops_plugin
from thinc.api import Linear, PyTorchWrapper, require_cpu, require_gpu, set_gpu_allocator, use_ops

if sys.argv[1] == "a layer before activate":
    require_gpu()
    PyTorchWrapper(torch.nn.Linear(4, 4))
    require_cpu()
ops_plugin.activate("gpu")
if sys.argv[1] == "a layer":
    PyTorchWrapper(torch.nn.Linear(4, 4))
if sys.argv[1] == "gpu_allocator":
    set_gpu_allocator("pytorch")
model = ops_plugin.accelerate(Linear(64, 64).initialize())
expected = model.get_param("W").get().sum(axis=1)

def check(n_rows):
    before = torch.cuda.memory_allocated()
    Y = model.predict(cupy.ones((n_rows, 64), "float32"))
    assert torch.cuda.memory_allocated() >= before + Y.nbytes
    numpy.testing.assert_allclose(Y[-1].get(), expected, atol=1e-4)

with use_ops("cpu"):
    check(2**14)
ops_plugin.deactivate()
check(2**17)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("switch", ["a layer", "a layer before activate", "gpu_allocator"])
def test_a_model_runs_on_the_card_while_the_backend_is_the_cpu(switch):
    subprocess.run([sys.executable, "-c", AWAY_FROM_THE_BACKEND, switch], check=True)
