"""The parameters of a PyTorch shim, as the optimizer's kernel sees them.

PyTorch is imported only once a model has such a shim.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from thinc.shims import PyTorchShim, Shim

from ..device.array_types import Shape
from ..device.base import Device
from ..upstream.thinc_internals import has_overflowed, module_of

if TYPE_CHECKING:
    import torch

# The address of a tensor's first byte, and of the byte after its last.
Extent = tuple[int, int]


class TorchDue(NamedTuple):
    """A parameter that has a gradient and suits the kernel."""

    key: tuple[int, str]
    weights: int
    gradient: int
    shape: Shape
    size: int


class ShimParameters(NamedTuple):
    """The parameters that have gradients. `extents` covers all that lie on our device."""

    ours: list[TorchDue]
    thincs: "list[tuple[str, torch.Tensor]]"
    extents: list[Extent]


def parameters_of(device: Device, shim: Shim) -> ShimParameters | None:
    """None if the shim has a step of its own, or has to skip this one."""
    if getattr(shim.finish_update, "__func__", None) is not PyTorchShim.finish_update or has_overflowed(shim):
        return None
    import torch

    # On the emulator, PyTorch's CPU stands for the card.
    place = torch.device("cpu") if device.gpu_id is None else torch.device("cuda", device.gpu_id)
    usable = place, torch.float32, torch.strided
    ours, thincs, extents = found = ShimParameters([], [], [])
    for name, weights in module_of(shim).named_parameters():
        if (gradient := weights.grad) is None:
            continue
        size = weights.numel()
        if (
            (weights.device, weights.dtype, weights.layout) == usable
            and (gradient.device, gradient.dtype, gradient.layout) == usable
            and weights.is_contiguous()
            and gradient.is_contiguous()
            and gradient.numel() == size > 0
        ):
            at, gradient_at = weights.data_ptr(), gradient.data_ptr()
            ours.append(TorchDue((shim.id, name), at, gradient_at, weights.shape, size))
            extents += (at, at + 4 * size), (gradient_at, gradient_at + 4 * size)
        else:
            thincs.append((name, weights))
            pair = weights, gradient
            extents += [_extent(t) for t in pair if (t.device, t.layout) == (place, torch.strided) and size]
    return found


def _extent(tensor: "torch.Tensor") -> Extent:
    """PyTorch has no negative strides."""
    last = sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


@contextmanager
def in_one_stream(device: Device) -> Iterator[None]:
    """Moves PyTorch to CuPy's stream for a while, in order with what it does before and after.

    Our own kernels need this too, since thinc has PyTorch zero each block that CuPy's pool takes.
    """
    import torch

    theirs = None if device.gpu_id is None else torch.cuda.current_stream(device.gpu_id)
    if theirs is None or (stream := device.xp.cuda.get_current_stream().ptr) == theirs.cuda_stream:
        yield
        return
    ours = torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()
    ours.wait_stream(theirs)
    try:
        with torch.cuda.stream(ours):
            yield
    finally:
        theirs.wait_stream(ours)
