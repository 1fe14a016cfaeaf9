"""The GPU backend asks about the machine when its first instance appears, however that is made."""

import os
import pickle

import pytest

from ops_plugin import cuda_ops
from ops_plugin.device.cuda import gpu
from ops_plugin.ops.methods import AllMethods


@pytest.mark.parametrize("is_unpickled", [False, True])
def test_on_windows_with_several_cards(is_unpickled, monkeypatch):
    class Backend(cuda_ops.CudaOps):
        """Takes the changes, so that the real class stays as it is."""

    saved = pickle.dumps(cuda_ops.CudaOps(device_id=1))
    monkeypatch.setattr(cuda_ops, "CudaOps", Backend)
    monkeypatch.setattr(cuda_ops, "_fit_to_this_machine", cuda_ops._fit_to_this_machine.__wrapped__)
    monkeypatch.setattr(gpu, "has_several_cards", lambda: True)
    monkeypatch.delattr(os, "register_at_fork")
    ops = pickle.loads(saved) if is_unpickled else Backend(device_id=1)
    assert (type(ops), ops.device_id, ops._has_several_cards) == (Backend, 1, True)
    assert vars(Backend)["relu"].__wrapped__ is AllMethods.relu
