"""Keeping CuPy and PyTorch together within a share of a card's memory."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from ops_plugin.device.cuda import share


@pytest.fixture
def card(monkeypatch):
    """A fake card of 1,000 bytes, of which CuPy's own pool holds 100, with 40 of those in use."""
    card = Mock()
    card.cupy.cuda.Device().mem_info = (900, 1000)
    card.own_pool = card.cupy.get_default_memory_pool()
    card.own_pool.total_bytes = lambda: 40 if card.own_pool.free_all_blocks.called else 100
    monkeypatch.setattr(share, "compat", card)
    monkeypatch.setattr(share, "use_pytorch_for_gpu_memory", card.move_cupy_to_pytorch)
    monkeypatch.setattr(share, "context_pools", Mock(get=lambda: {"pytorch": card.shared_pool}))
    return card


@pytest.mark.parametrize(("reserved", "moved", "fraction"), [(0, False, 0.15), (20, True, 0.21)])
def test_pytorch_gets_what_cupy_leaves_of_the_share(card, reserved, moved, fraction):
    card.torch.cuda.memory_reserved.return_value = reserved
    share.limit_memory(0.25)
    card.own_pool.set_limit.assert_called_once_with(size=250)
    card.torch.cuda.set_per_process_memory_fraction.assert_called_once_with(fraction)
    assert card.move_cupy_to_pytorch.called == card.shared_pool.set_limit.called == moved


@pytest.mark.parametrize("torch", [None, Mock(cuda=Mock(["is_available"], is_available=lambda: False))])
def test_a_share_needs_no_pytorch_that_can_use_the_card(card, torch):
    card.torch = torch
    share.limit_memory(0.25)
    card.own_pool.set_limit.assert_called_once_with(size=250)


# It prints whether each of a series of requests, in parts of the share, is granted.
WITHIN_A_SHARE = """
import sys
import cupy, torch
from thinc.api import PyTorchWrapper
from ops_plugin import activate
from ops_plugin.device.cuda.share import limit_memory

SHARE, kept = 0.02, []

def ask(library, part):
    size = int(part * SHARE * cupy.cuda.Device().mem_info[1])
    try:
        if library is torch:
            kept.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        else:
            kept.append(cupy.empty(size, "uint8"))
        print("granted")
    except (MemoryError, torch.cuda.OutOfMemoryError):
        print("refused")

ops = activate("gpu")
limit_memory(SHARE)
ask(cupy, 1.1), ask(torch, 1.1), ask(cupy, 0.3)
layer = torch.nn.Linear(4, 4).cuda()
if sys.argv[1] == "a thinc layer":
    PyTorchWrapper(layer)
limit_memory(SHARE)
ask(torch, 0.3), ask(cupy, 0.5), ask(torch, 0.5), ask(cupy, 0.3), ask(torch, 0.2)
# This leaves an idle block in CuPy's pool, which is too small for the next request and must make way for it.
kept.pop()
print(ops._device.empty(int(0.35 * SHARE * cupy.cuda.Device().mem_info[1]), "uint8").dtype)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("user", ["a thinc layer", "a component"])
def test_cupy_and_pytorch_together_keep_to_a_share(user):
    printed = subprocess.check_output([sys.executable, "-c", WITHIN_A_SHARE, user], text=True).split()
    assert printed[:3] == ["refused", "refused", "granted"]
    assert printed[3:] == ["granted", "refused", "refused", "granted", "refused", "uint8"]
