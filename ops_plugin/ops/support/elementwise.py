"""Launches the kernels built on kernels/elementwise.cuh, and gives them all `inplace`."""

from ...device.arrays import Array
from ...device.base import ALIGNMENT, Argument, Device
from ...device.source import Kernel
from .checks import overlap, require_writable

# Larger blocks lose 3% of an H200's bandwidth.
_THREADS = 128
# MAP_PACKS packs for each thread.
_BYTES_PER_BLOCK = _THREADS * 2 * ALIGNMENT
_BLOCK = (_THREADS,)


def launch_map(device: Device, kernel: Kernel, out: Array, *arguments: Argument) -> Array:
    device.launch(kernel, (-(-out.nbytes // _BYTES_PER_BLOCK),), _BLOCK, out, *arguments)
    return out


def output_for(device: Device, name: str, target: Array, dense: Array, *others: Array) -> Array:
    """Where a kernel can write an in-place result, given the dense form of its target and its other inputs.

    That is the dense form, unless threads would then overwrite what others have yet to read.
    """
    require_writable(name, target)
    if any(other is not dense and overlap(device, dense, other) for other in others):
        return device.empty(dense.shape, dense.dtype)
    return dense


def write_back(device: Device, target: Array, result: Array) -> Array:
    if result is not target:
        device.assign(target, result)
    return target
