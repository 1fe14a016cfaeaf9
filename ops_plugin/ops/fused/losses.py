"""thinc's losses for a whole batch of float32 guesses: one launch, and another to add up a large loss."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy

from ...device.array_types import Array, Shape
from ...device.base import Argument, Device
from ...device.report import Report
from ...device.source import Kernel
from ..batching import flatten
from ..support.checks import F32, I32, I64
from ..support.grid import ENOUGH_BLOCKS, WARP, ceil_div
from .classes import find_best_classes

# BLOCK in kernels/losses.cu.
BLOCK = 512
# One block gets through this many values sooner than the host can launch the sum over several blocks.
ONE_BLOCK_VALUES = 4096
# Past this, threads go round again, which keeps the sum over the blocks short.
MAX_BLOCKS = ENOUGH_BLOCKS
# The widest rows for which a cosine takes four threads, and a warp. Wider ones take a block.
NARROW_ROW, WARP_ROW = 32, 2048

# The truth of a class that does not count. The same in `binary_errors` of kernels/losses.cu.
UNKNOWN = 2

_TRUTH_TYPES = {F32: "float", I32: "i32", I64: "i64"}


class Wanted(NamedTuple):
    gradient: bool
    loss: bool


# The gradient, and the loss as an array of no dimensions. Each is None unless it was wanted.
Outcome = tuple[Array | None, Array | None]


class Truths(NamedTuple):
    """Float32 probabilities or integer labels, in an array for each sequence or in one for them all."""

    arrays: Sequence[Array]
    # Rows with this label, or for which this is the likeliest class, do not count.
    missing: int | None = None
    # What a label asks of its own class, and of each of the others.
    right: float = 1.0
    wrong: float = 0.0
    # Whether a label of n_classes + c says only that the class is not c.
    may_negate: bool = False


def categorical(
    device: Device, guesses: Sequence[Array], truths: Truths, ends: list[int], divisor: int, wanted: Wanted
) -> tuple[Outcome, Report]:
    """`ends` has the row at which each sequence ends. Read the report: a bad index is any value out of range.

    The kernel reads each array where it lies, which costs the host less than joining them would.
    """
    shape = rows, n_classes = ends[-1], guesses[0].shape[1]
    arrays, missing, right, wrong, may_negate = truths
    likeliest = None
    if arrays[0].dtype not in _TRUTH_TYPES:
        arrays = [device.cast(_joined(device, arrays), I64)]
    elif missing is not None and arrays[0].dtype == F32 and 0 <= missing < n_classes:
        arrays = [_joined(device, arrays)]
        likeliest = _likeliest_classes(device, arrays[0])
    # These names keep any copies alive until the launch.
    guesses, guess_addresses = _readable(device, guesses)
    arrays, truth_addresses = _readable(device, arrays)
    table, parts = _upload_parts(device, guess_addresses, truth_addresses, ends)
    report = device.report()
    arguments: list[Argument] = [report.address, guess_addresses[0], truth_addresses[0], *parts, len(ends)]
    arguments += likeliest, rows, n_classes, int(missing is not None), missing or 0, int(may_negate)
    arguments += right, wrong, divisor
    kernel = "losses", "categorical", _TRUTH_TYPES[arrays[0].dtype]
    return _run(device, kernel, _blocks_for(rows * n_classes), shape, wanted, *arguments), report


def checked_categorical(device: Device, guesses: Array, truths: Truths) -> tuple[float, Array]:
    """The loss and the gradient of one matrix, with one wait. The loss is NaN if a value is out of range."""
    both = Wanted(gradient=True, loss=True)
    (gradient, total), report = categorical(device, [guesses], truths, [len(guesses)], 1, both)
    assert gradient is not None and total is not None
    loss = float(device.download(total))
    report.dismiss()
    return loss, gradient


def binary_errors(
    device: Device, guesses: Array, truths: numpy.ndarray, last_weight: float = 1.0
) -> tuple[float, Array]:
    """The sum of the squared errors, and the errors, with one wait. `truths` has a byte for each guess."""
    blocks = _blocks_for(truths.size)
    gradient, shares = device.empty(truths.shape, F32), device.empty(blocks, F32)
    arguments = guesses, device.upload(truths), truths.size, truths.shape[1], float(last_weight)
    device.launch(("losses", "binary_errors"), (blocks,), (BLOCK,), gradient, shares, *arguments)
    return sum(device.download(shares).tolist()), gradient


def l2_distance(device: Device, guesses: Array, truths: Array, divisor: int, wanted: Wanted) -> Outcome:
    size = guesses.size
    arguments = _contiguous(device, guesses), _contiguous(device, truths), size, divisor
    return _run(device, ("losses", "l2_distance"), _blocks_for(size), guesses.shape, wanted, *arguments)


def byte_distance(device: Device, guesses: Array, truths: Array) -> Outcome:
    """`truths` is (rows, n) of uint8, and `guesses` has 256 scores for each of them."""
    size, both = guesses.size, Wanted(gradient=True, loss=True)
    arguments = _contiguous(device, guesses), truths, size, len(guesses)
    return _run(device, ("losses", "byte_distance"), _blocks_for(size), guesses.shape, both, *arguments)


def cosine_distance(
    device: Device, guesses: Array, truths: Array, ignores_zeros: bool, divisor: int, wanted: Wanted
) -> Outcome:
    rows, width = guesses.shape
    team = 4 if width <= NARROW_ROW else WARP if width <= WARP_ROW else BLOCK
    kernel, blocks = ("losses", "cosine_distance", team), min(ceil_div(rows * team, BLOCK), MAX_BLOCKS)
    pair = _contiguous(device, guesses), _contiguous(device, truths)
    return _run(
        device, kernel, blocks, guesses.shape, wanted, *pair, rows, width, int(ignores_zeros), divisor
    )


def _blocks_for(n_values: int) -> int:
    return 1 if n_values <= ONE_BLOCK_VALUES else min(ceil_div(n_values, BLOCK), MAX_BLOCKS)


def _run(
    device: Device, kernel: Kernel, blocks: int, shape: Shape, wanted: Wanted, *arguments: Argument
) -> Outcome:
    gradient = device.empty(shape, F32) if wanted.gradient else None
    loss = device.empty((), F32) if wanted.loss else None
    shares = device.empty(blocks, F32) if wanted.loss and blocks > 1 else loss
    device.launch(kernel, (blocks,), (BLOCK,), gradient, shares, *arguments)
    if shares is not loss:
        device.launch(("losses", "add_shares"), (1,), (BLOCK,), loss, shares, blocks)
    return gradient, loss


def _contiguous(device: Device, array: Array) -> Array:
    """Unlike `device.dense`, this does not copy a slice of rows for starting off a 16-byte boundary."""
    is_readable = device.is_contiguous(array) and device.address(array) % array.itemsize == 0
    return array if is_readable else device.dense(array)


def _joined(device: Device, arrays: Sequence[Array]) -> Array:
    filled = list(filter(len, arrays)) or arrays[:1]
    return flatten(device, filled) if len(filled) > 1 else _contiguous(device, filled[0])


def _readable(device: Device, arrays: Sequence[Array]) -> tuple[Sequence[Array], list[int]]:
    """The arrays and their addresses, or those of one copy of them all if the kernel cannot read one."""
    addresses = list(map(device.address, arrays))
    if all(map(device.is_contiguous, arrays)) and reduce(or_, addresses) % arrays[0].itemsize == 0:
        return arrays, addresses
    whole = _joined(device, arrays)
    return [whole], [device.address(whole)]


def _upload_parts(
    device: Device, guess_addresses: list[int], truth_addresses: list[int], ends: list[int]
) -> tuple[Array | None, tuple[int | None, ...]]:
    """A table that must outlive the launch, and the kernel's `guess_parts`, `truth_parts` and `offsets`."""
    n_guesses, n_truths = len(guess_addresses), len(truth_addresses)
    if n_guesses == n_truths == 1:
        return None, (None, None, None)
    words = [*guess_addresses, *truth_addresses, 0, *ends]
    table = device.upload(numpy.fromiter(words, I64, len(words)))
    guess_parts = device.address(table)
    truth_parts = guess_parts + n_guesses * I64.itemsize
    offsets = truth_parts + n_truths * I64.itemsize
    return table, (guess_parts if n_guesses > 1 else None, truth_parts if n_truths > 1 else None, offsets)


def _likeliest_classes(device: Device, probabilities: Array) -> Array:
    best = device.empty(len(probabilities), I32)
    find_best_classes(device, best, probabilities)
    return best
