"""Greedy decoding for transition systems, with a bounded table of features."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy

from ...arrays import offsets_of, ranges
from ...device.array_types import Array
from ...device.base import Device
from ...device.recorder import Recorder
from ..ends import take_rows
from ..gemm import matmul
from ..support.checks import F32, I32
from ..support.packing import upload_together

# As large as a small memory limit allows, since each launch waits for its slowest doc.
TABLE_BYTES = 96 * 2**20
# A window repeats this many earlier tokens, which covers nearly all that a paused doc looks back at.
LOOK_BACK = 64
# The hidden layer lives in 48 KB of shared memory.
MAX_HIDDEN = 12_000
_THREADS = 128
_PROGRESS_WORDS = 3
# For the fields of a `Window` over a whole doc, after the doc's number: whether each is the doc's end and not
# its start, and whether it counts from one.
_IS_DOC_END, _FROM_ONE = numpy.array([[0, 1, 0, 1, 0], [1, 1, 1, 1, 0]])


class System(NamedTuple):
    """A class in kernels/, with its int32 words per token, and the most moves that it makes for each."""

    name: str
    result_words: int
    scratch_words: int
    moves_per_token: int


BILUO = System("Biluo", 1, 0, 1)
# Each token is pushed, popped and may follow a break. It may also go back to the buffer, and so may the head
# of its left arc, each time at the cost of one more pop and push.
ARC_EAGER = System("ArcEager", 2, 7, 7)


class Network(NamedTuple):
    W: Array  # (features, hidden, pieces, width)
    no_token: Array
    bias: Array
    upper: numpy.ndarray  # (classes, hidden), or empty if the hidden units are the scores
    class_bias: numpy.ndarray
    tf32: bool


class _Launch(NamedTuple):
    windows: numpy.ndarray  # a `Window` of kernels/decode.cu for each doc that advances
    tokens: numpy.ndarray | None  # the token in each row of the table, or None for all of them


def _windows(
    docs: numpy.ndarray, tokens: tuple[numpy.ndarray, ...], first_rows: numpy.ndarray
) -> numpy.ndarray:
    """`tokens` are where each doc begins and ends, and then its window. The kernel numbers them from 1."""
    fields = numpy.array([docs, *tokens, first_rows], I32)
    fields[1:-1] += 1
    return fields.T


def _launches(offsets: numpy.ndarray, most_rows: int) -> Iterator[_Launch]:
    """Docs share the table, so that long ones advance side by side."""
    docs, begins, ends = numpy.arange(len(offsets) - 1), offsets[:-1], offsets[1:]
    if offsets[-1] <= most_rows:
        yield _Launch(_windows(docs, (begins, ends, begins, ends), begins), None)
        return
    reached = begins.copy()
    while len(docs := docs[reached[docs] < ends[docs]]):
        advance = max(most_rows // len(docs) - LOOK_BACK - 1, min(2 * LOOK_BACK, most_rows), 1)
        starts = numpy.maximum(reached[docs] - LOOK_BACK, begins[docs])
        stops = numpy.minimum(reached[docs] + advance, ends[docs])
        # A state also looks at the token after the next one.
        sizes = numpy.minimum(stops + 1, ends[docs]) - starts
        first_rows = offsets_of(sizes)
        n_fitting = max(int(first_rows.searchsorted(most_rows, "right")) - 1, 1)
        windows = _windows(docs, (begins[docs], ends[docs], starts, stops), first_rows[:-1])
        yield _Launch(windows[:n_fitting], ranges(starts[:n_fitting], sizes[:n_fitting]))
        reached[docs[:n_fitting]] = stops[:n_fitting]


class _Memory:
    """What the kernel writes, in one cleared array: results, a flag for NaN, scratch and progress."""

    def __init__(self, device: Device, system: System, n_tokens: int, n_docs: int) -> None:
        self._device, self._system = device, system
        # Token 0 is no token, but has its words too.
        sizes = (n_tokens + 1) * system.result_words, 1, (n_tokens + 1) * system.scratch_words
        starts = list(accumulate(sizes, initial=0))
        self._words, self._flag = device.zeros(starts[-1] + _PROGRESS_WORDS * n_docs, I32), starts[1]
        self.addresses = [device.address(self._words) + I32.itemsize * start for start in starts]

    def read_results(self) -> numpy.ndarray:
        words = self._device.download(self._words[self._system.result_words : self._flag + 1])
        return results_of(self._system, words[:-1], words[-1])


def results_of(system: System, words: numpy.ndarray, has_nan: int) -> numpy.ndarray:
    if has_nan:
        raise ValueError("a move scored NaN: the weights or the token vectors hold NaN or infinity")
    return words.reshape(-1, system.result_words)


def _launch_decoder(
    device: Device,
    system: System,
    network: Network,
    n_docs: int,
    addresses: Sequence[int],
    table: Array,
    vectors: Array,
    upper: tuple[int, int],
) -> None:
    """`addresses` are those of `_Memory`, the presets, windows and actions. `upper` has its bias's too."""
    n_features, hidden, pieces, width = network.W.shape
    kernel = "decode", "decode", f"{system.name}<{n_features}>", hidden, pieces, _THREADS
    weights = network.W, network.no_token, network.bias, upper[0] if network.upper.size else None, upper[1]
    sizes = len(network.class_bias), width
    device.launch(kernel, (n_docs,), (_THREADS,), *addresses, table, vectors, *weights, *sizes)


def decode(
    device: Device,
    system: System,
    network: Network,
    actions: numpy.ndarray,
    vectors: Array,
    lengths: numpy.ndarray,
    presets: numpy.ndarray,
    meanwhile: Callable[[], None] | None = None,
) -> numpy.ndarray:
    """Returns the system's results, (tokens, words), with one wait. `meanwhile` runs right before that."""
    n_tokens, width = vectors.shape
    W = network.W.reshape(-1, width)
    presets_from_one = numpy.zeros(n_tokens + 1, I32)
    presets_from_one[1:] = presets
    memory = _Memory(device, system, n_tokens, len(lengths))

    launches = list(_launches(offsets_of(lengths), TABLE_BYTES // (F32.itemsize * len(W))))
    lists = [part for launch in launches for part in launch if part is not None]
    _buffer, (at_presets, at_actions, class_bias, upper, *at_lists) = upload_together(
        device, presets_from_one, actions, network.class_bias, network.upper.T, *lists
    )
    table_rows = max(n_tokens if tokens is None else len(tokens) for _, tokens in launches)
    table, addresses = device.empty((table_rows, len(W)), F32), iter(at_lists)
    for windows, tokens in launches:
        inputs = *memory.addresses, at_presets, next(addresses), at_actions
        X = vectors if tokens is None else take_rows(device, vectors, next(addresses), len(tokens))
        matmul(device, X, W, trans_b=True, out=table, tf32=network.tf32)
        _launch_decoder(device, system, network, len(windows), inputs, table, vectors, (upper, class_bias))
    if meanwhile:
        meanwhile()
    return memory.read_results()


class RecordedDecoding:
    """Decoding in one launch, for any docs that fit the rows of `vectors`."""

    def __init__(
        self,
        recorder: Recorder,
        system: System,
        network: Network,
        actions: numpy.ndarray,
        vectors: Array,
        n_docs: int,
    ) -> None:
        n_rows, width = vectors.shape
        self._words_per_token = system.result_words
        self._presets, self._windows = recorder.input((n_rows + 1,), I32), recorder.input((n_docs, 6), I32)
        self._windows.on_host[:, 0] = numpy.arange(n_docs)
        self._window_bounds = numpy.arange(n_docs)[:, None] + _IS_DOC_END
        # The upper layer lives on the host, where training changes it in place, so each replay uploads it.
        self._upper = recorder.input(network.upper.T.shape, F32)
        self._class_bias = recorder.input(network.class_bias.shape, F32)
        self._results = recorder.output(((n_rows + 1) * system.result_words,), I32)
        self._has_nan = recorder.output((1,), I32)
        _, _, *scratch = _Memory(recorder, system, n_rows, n_docs).addresses
        table = matmul(recorder, vectors, network.W.reshape(-1, width), trans_b=True, tf32=network.tf32)
        inputs = self._presets.address, self._windows.address, recorder.address(recorder.upload(actions))
        addresses = self._results.address, self._has_nan.address, *scratch, *inputs
        upper = self._upper.address, self._class_bias.address
        _launch_decoder(recorder, system, network, n_docs, addresses, table, vectors, upper)

    def load_classes(
        self, upper: numpy.ndarray | None, bias: numpy.ndarray | None, unseen: list[int]
    ) -> None:
        if upper is not None and self._upper.on_host.size:
            self._upper.on_host[...] = upper.T
        self._class_bias.on_host[...] = 0 if bias is None else bias
        if unseen:
            self._class_bias.on_host[unseen] = -numpy.inf

    def load_docs(self, offsets: numpy.ndarray, presets: numpy.ndarray) -> None:
        self._presets.on_host[1 : len(presets) + 1] = presets
        self._windows.on_host[:, 1:] = offsets[self._window_bounds] + _FROM_ONE

    def copy_words(self, n_tokens: int) -> tuple[numpy.ndarray, int]:
        """What `results_of` takes."""
        words = self._results.on_host[self._words_per_token : (n_tokens + 1) * self._words_per_token]
        return words.copy(), self._has_nan.on_host[0]
