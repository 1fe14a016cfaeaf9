"""Launches the kernels built on kernels/elementwise.cuh, and gives them all `inplace`."""

from ...device.array_types import Array
from ...device.base import ALIGNMENT, Argument, Device
from ...device.source import Kernel
from .checks import require_writable
from .views import as_matrices, may_overlap

# Larger blocks lose 3% of an H200's bandwidth.
_THREADS = 128
# MAP_PACKS packs for each thread.
_BYTES_PER_BLOCK = _THREADS * 2 * ALIGNMENT
_BLOCK = (_THREADS,)


def launch_map(device: Device, kernel: Kernel, out: Array, *arguments: Argument) -> Array:
    device.launch(kernel, (-(-out.nbytes // _BYTES_PER_BLOCK),), _BLOCK, out, *arguments)
    return out


def map_dense(
    device: Device, kernel: Kernel, out: Array, inputs: tuple[Array, ...], parameters: tuple[float, ...]
) -> Array:
    """Runs a kernel that also takes views on dense arrays, for which its width and steps are zero."""
    address = device.address
    numbers: tuple[float, ...] = address(out), out.size, 0, address(inputs[0]), 0, 0
    if len(inputs) == 2:
        numbers += address(inputs[1]), 0, 0
    device.launch_numbers(kernel, (-(-out.nbytes // _BYTES_PER_BLOCK),), _BLOCK, numbers + parameters)
    return out


def map_views(
    device: Device, kernel: Kernel, inputs: tuple[Array, ...], name: str | None, parameters: tuple[float, ...]
) -> Array | None:
    """Runs such a kernel on views as they lie. Does nothing, and gives None, if they need copying.

    With the `name` of the first input, the result is written over that input.
    """
    first = inputs[0]
    if name:
        require_writable(name, first)
        if any(other is not first and may_overlap(device, first, other) for other in inputs):
            return None
    views = as_matrices(device, *inputs, in_any_order=bool(name))
    if views is None:
        return None
    out = first if name else device.empty(first.shape, first.dtype)
    grid = (-(-out.nbytes // _BYTES_PER_BLOCK),)
    device.launch_numbers(kernel, grid, _BLOCK, (device.address(out), out.size, *views, *parameters))
    return out


def output_for(device: Device, name: str, target: Array, dense: Array, *others: Array) -> Array:
    """Where a kernel can write an in-place result, given the dense form of its target and its other inputs.

    That is the dense form, unless threads would then overwrite what others have yet to read.
    """
    require_writable(name, target)
    for other in others:
        if other is not dense and may_overlap(device, dense, other):
            return device.empty(dense.shape, dense.dtype)
    return dense


def write_back(device: Device, target: Array, result: Array) -> Array:
    if result is not target:
        device.assign(target, result)
    return target
