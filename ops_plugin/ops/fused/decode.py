"""Greedy decoding for transition systems, with a bounded table of features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy

from ...device.arrays import Array
from ...device.base import Device
from ..ends import take_rows
from ..gemm import matmul
from ..support.checks import F32, I32
from ..support.packing import upload_together
from ..support.sequences import offsets_of, ranges

# As large as a small memory limit allows, since each launch waits for its slowest doc.
TABLE_BYTES = 96 * 2**20
# A window repeats this many earlier tokens, which covers nearly all that a paused doc looks back at.
LOOK_BACK = 64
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


def _windows(offsets: numpy.ndarray, most_rows: int) -> Iterator[tuple[numpy.ndarray, numpy.ndarray | None]]:
    """For each launch, the `Window`s of kernels/decode.cu, and the token in each row of the table.

    Docs share the table, so that long ones advance side by side. Tokens of None means all of them.
    """
    docs, begins, ends = numpy.arange(len(offsets) - 1), offsets[:-1], offsets[1:]
    if offsets[-1] <= most_rows:
        yield numpy.array([docs, begins + 1, ends + 1, begins + 1, ends + 1, begins], I32).T, None
        return
    reached = begins.copy()
    while len(docs := docs[reached[docs] < ends[docs]]):
        step = max(most_rows // len(docs) - LOOK_BACK - 1, min(2 * LOOK_BACK, most_rows), 1)
        starts, stops = (
            numpy.maximum(reached[docs] - LOOK_BACK, begins[docs]),
            numpy.minimum(reached[docs] + step, ends[docs]),
        )
        sizes = numpy.minimum(stops + 1, ends[docs]) - starts
        first_rows = offsets_of(sizes)
        n = max(int(first_rows.searchsorted(most_rows, "right")) - 1, 1)
        fields = docs, begins[docs] + 1, ends[docs] + 1, starts + 1, stops + 1, first_rows[:-1]
        yield numpy.array(fields, I32).T[:n], ranges(starts[:n], sizes[:n])
        reached[docs[:n]] = stops[:n]


def decode(
    device: Device,
    system: System,
    network: Network,
    actions: numpy.ndarray,
    vectors: Array,
    lengths: numpy.ndarray,
    presets: numpy.ndarray,
) -> numpy.ndarray:
    """Returns the system's results, (tokens, words), with one wait."""
    (n_tokens, width), (n_features, hidden, pieces, _) = vectors.shape, network.W.shape
    W = network.W.reshape(-1, width)
    # Kernels number tokens from 1.
    numbered = numpy.zeros(n_tokens + 1, I32)
    numbered[1:] = presets
    n_results, n_scratch = (n_tokens + 1) * system.result_words, (n_tokens + 1) * system.scratch_words
    state = device.zeros(n_results + n_scratch + _PROGRESS_WORDS * len(lengths), I32)
    results = device.address(state)
    places = results, results + 4 * n_results, results + 4 * (n_results + n_scratch)
    kernel = ("decode", "decode", f"{system.name}<{n_features}>", hidden, pieces, _THREADS)

    launches = list(_windows(offsets_of(lengths), TABLE_BYTES // (4 * len(W))))
    lists = [part for launch in launches for part in launch if part is not None]
    _buffer, (at_presets, at_actions, class_bias, upper, *at_lists) = upload_together(
        device, numbered, actions, network.class_bias, network.upper.T, *lists
    )
    weights = vectors, W, network.no_token, network.bias, upper if network.upper.size else None, class_bias
    table = device.empty((max(n_tokens if rows is None else len(rows) for _, rows in launches), len(W)), F32)
    addresses = iter(at_lists)
    for windows, rows in launches:
        inputs = at_presets, next(addresses), at_actions
        X = vectors if rows is None else take_rows(device, vectors, next(addresses), len(rows))
        matmul(device, X, W, trans_b=True, out=table, tf32=network.tf32)
        device.launch(
            kernel, (len(windows),), (_THREADS,), *places, *inputs, table, *weights, len(actions), width
        )
    return device.download(state[system.result_words : n_results]).reshape(n_tokens, -1)
