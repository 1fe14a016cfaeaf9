"""Where PyTorch and our device meet. They share memory and a stream. The emulator's PyTorch is the CPU's."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import thinc.util
import torch
from thinc.api import Ops

from ....device.array_types import Array
from ....device.base import Device
from ....device.errors import add_memory_advice
from ....fusion.shims import in_one_stream


def is_card(device: Device) -> bool:
    return device.gpu_id is not None


def place_of(device: Device) -> torch.device:
    return torch.device("cpu") if device.gpu_id is None else torch.device("cuda", device.gpu_id)


def as_tensor(device: Device, array: Any) -> torch.Tensor:
    if is_card(device):
        # thinc's function calls a method that CuPy is about to remove. The -1 asks for no synchronisation.
        return torch.from_dlpack(array.__dlpack__(stream=-1))
    return thinc.util.xp2torch(array, device=torch.device("cpu"))


def as_array(ops: Ops, tensor: torch.Tensor) -> Array:
    array: Any = thinc.util.torch2xp(tensor, ops=ops)
    return array


@contextmanager
def working_on(device: Device) -> Iterator[None]:
    """Puts PyTorch's work in CuPy's stream, and cleans up after it if memory runs out."""
    # As in thinc, the caller's autocast does not reach the model.
    autocast = torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled() else nullcontext()
    with in_one_stream(device), autocast:
        try:
            yield
        except torch.cuda.OutOfMemoryError as error:
            device.release_spare_memory()
            add_memory_advice(error)
            raise
