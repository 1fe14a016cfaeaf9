"""Keeps host memory out of the pool through which CuPy takes its memory from PyTorch.

thinc's allocator asks PyTorch for a block on the device of thinc's current backend. While that backend is the
CPU, the block is host memory, and the first kernel that touches it ends the CUDA context.
"""

from typing import TYPE_CHECKING

from ..device.cuda import gpu

if TYPE_CHECKING:
    import torch


def keep_pytorch_pool_on_card() -> None:
    """This holds for a pool that exists already. It is never undone, since the pool outlives `deactivate`."""
    # Programs that never use the plugin import this module, so its top names nothing private to thinc.
    from thinc.backends import _cupy_allocators

    _cupy_allocators.get_torch_default_device = _current_card


def _current_card() -> "torch.device":
    import torch

    return torch.device("cuda", gpu.current_card())
