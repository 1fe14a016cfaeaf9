"""Greedy decoding for transition systems, with a bounded table of features."""

from typing import NamedTuple

import numpy

from ..device.base import Array, Device
from .checks import F32, I32
from .gemm import matmul
from .packing import upload_together
from .sequences import offsets_of

# Each piece of the table waits for its longest doc, so pieces are as large as a small memory limit allows.
TABLE_BYTES = 96 * 2**20
# A piece repeats this many earlier tokens, which covers nearly all that a paused doc looks back at.
LOOK_BACK = 256
# The hidden layer lives in 48 KB of shared memory.
MAX_HIDDEN = 12_000
_THREADS = 128
_PROGRESS_WORDS = 3


class System(NamedTuple):
    """A class in kernels/, with its int32 words per token."""

    name: str
    result_words: int
    scratch_words: int


BILUO, ARC_EAGER = System("Biluo", 1, 0), System("ArcEager", 2, 6)


class Network(NamedTuple):
    W: Array  # (features, hidden, pieces, width)
    no_token: Array
    bias: Array
    upper: numpy.ndarray  # (classes, hidden), or empty if the hidden units are the scores
    class_bias: numpy.ndarray
    tf32: bool


def decode(
    device: Device,
    system: System,
    network: Network,
    actions: numpy.ndarray,
    vectors: Array,
    lengths: numpy.ndarray,
    presets: numpy.ndarray,
) -> Array:
    """Returns the system's results, (tokens, words), on the device. Does not wait."""
    (n_tokens, width), (n_features, hidden, pieces, _) = vectors.shape, network.W.shape
    offsets, W = offsets_of(lengths), network.W.reshape(-1, width)
    # Kernels number tokens from 1.
    numbered = numpy.zeros(n_tokens + 1, I32)
    numbered[1:] = presets
    has_upper = network.upper.size > 0
    _buffer, (*inputs, class_bias, upper) = upload_together(
        device, numbered, (offsets + 1).astype(I32), actions, network.class_bias, network.upper.T
    )
    n_results, n_scratch = (n_tokens + 1) * system.result_words, (n_tokens + 1) * system.scratch_words
    state = device.zeros(n_results + n_scratch + _PROGRESS_WORDS * len(lengths), I32)
    results = device.address(state)
    places = results, results + 4 * n_results, results + 4 * (n_results + n_scratch)
    weights = vectors, W, network.no_token, network.bias, upper if has_upper else None, class_bias
    kernel = ("decode", "decode", f"{system.name}<{n_features}>", hidden, pieces, _THREADS)

    step = max(TABLE_BYTES // (4 * len(W)) - LOOK_BACK, 1)
    table = device.empty((min(n_tokens, step + LOOK_BACK + 1), len(W)), F32)
    for start in range(0, n_tokens, step):
        first, stop = max(start - LOOK_BACK, 0), min(start + step, n_tokens)
        matmul(device, vectors[first : stop + 1], W, trans_b=True, out=table, tf32=network.tf32)
        first_doc, last_doc = (offsets.searchsorted((start, stop - 1), "right") - 1).tolist()
        sizes = len(actions), width, first_doc, first + 1, stop + 1
        device.launch(
            kernel, (last_doc + 1 - first_doc,), (_THREADS,), *places, *inputs, table, *weights, *sizes
        )
    return state[system.result_words : n_results].reshape(n_tokens, -1)
