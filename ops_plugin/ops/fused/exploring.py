"""A training step of a transition system: the model's own moves, and then the gradients of all of them."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy

from ...arrays import offsets_of, ranges
from ...device.array_types import Array
from ..gemm import matmul
from ..support.checks import F32, I32
from ..support.grid import WARP, ceil_div
from ..support.packing import upload_together
from .decode import Network
from .dense import backprop_bias
from .oracle import Oracle

_THREADS = 128
# Each block keeps two states of its whole doc, so this bound keeps memory linear in its length.
_MOST_BLOCKS_PER_DOC = 32


class Cut(NamedTuple):
    """Where a stretch of training starts."""

    lesson: int
    skipped: int  # moves along the oracle's path


class Learned(NamedTuple):
    loss: float
    is_stuck: bool  # whether a state had no move that loses nothing
    free_classes: list[int]  # those that lost nothing in some state
    d_upper: numpy.ndarray
    d_upper_bias: numpy.ndarray
    features: Array  # (steps, features): the rows of the table that each step summed, with no token's first
    d_sums: Array


def _shares(cuts: Sequence[Cut], lengths: numpy.ndarray) -> tuple[numpy.ndarray, int]:
    """A `Share` of kernels/exploring.cu for each block, and the rows of memory that they need."""
    shares, first_cut, n_rows = [], 0, 0
    for lesson, group in groupby(cuts, attrgetter("lesson")):
        stop = first_cut + len(list(group))
        size = ceil_div(stop - first_cut, _MOST_BLOCKS_PER_DOC)
        for first in range(first_cut, stop, size):
            shares.append((lesson, first, min(size, stop - first), n_rows))
            n_rows += 2 * (int(lengths[lesson]) + 1)
        first_cut = stop
    return numpy.array(shares, I32), n_rows


class Exploration:
    """Runs each cut for `most_steps` moves, or to its doc's end. A doc's cuts come together, in order."""

    def __init__(
        self,
        oracle: Oracle,
        cuts: Sequence[Cut],
        most_steps: int | None,
        network: Network,
        vectors: Array,
        unseen_classes: list[int],
        dropout: tuple[int, int, float],
    ) -> None:
        self._oracle, self._device, self._network = oracle, oracle.device, network
        self._n_features, self._n_hidden, self._n_pieces, width = network.W.shape
        self._n_classes, self._has_unseen = len(network.class_bias), bool(unseen_classes)
        device, (lessons, skipped) = oracle.device, numpy.array(cuts).T
        room = (oracle.lengths[lessons] * oracle.system.moves_per_token).clip(max=most_steps)
        self._first_records = offsets_of(room)
        shares, self._memory_rows = _shares(cuts, oracle.lengths)
        is_unseen = numpy.zeros(self._n_classes, I32)
        is_unseen[unseen_classes] = 1
        cut_table = numpy.array([skipped, self._first_records[:-1], room], I32).T
        self._buffer, (*self._work, unseen, class_bias, by_unit, self._upper_by_class) = upload_together(
            device, shares, cut_table, is_unseen, network.class_bias, network.upper.T, network.upper
        )
        self._n_blocks = len(shares)
        # The spare row lets the table's gradient, which has one for no token, reuse this memory.
        table = device.empty((len(vectors) + 1, network.W.size // width), F32)[:-1]
        self._model = (
            unseen if unseen_classes else None,
            matmul(device, vectors, network.W.reshape(-1, width), trans_b=True, out=table, tf32=network.tf32),
            network.no_token,
            network.bias,
            by_unit if network.upper.size else None,
            class_bias,
            self._n_classes,
            *dropout,
        )
        n_records = int(self._first_records[-1])
        self.features = device.empty((n_records, self._n_features), I32)
        self.costs = device.empty((n_records, self._n_classes), "int16")
        self._floors = numpy.full(room.max(), -numpy.inf, F32)
        self._explore_until_floors_hold()

    def _explore_until_floors_hold(self) -> None:
        """spaCy gives an unseen class the batch's lowest score of that step, which no one block can know.

        So each run takes the floors that the last one found. They change a move only in a tie, and are
        right up to the first such move, so the second run nearly always confirms them.
        """
        while True:
            lowest = self._explore()
            if not self._has_unseen:
                return
            floors = numpy.full_like(self._floors, numpy.inf)
            numpy.minimum.at(floors, self.steps, lowest[self.records])
            if numpy.array_equal(floors, self._floors):
                return
            self._floors = floors

    def _explore(self) -> numpy.ndarray:
        """Notes the steps that were taken. Gives each record's lowest score, if any class is unseen."""
        device, oracle, n_cuts = self._device, self._oracle, len(self._first_records) - 1
        found = device.empty(n_cuts + len(self.costs) * self._has_unseen, I32)
        lowest = device.address(found) + n_cuts * I32.itemsize if self._has_unseen else None
        outputs = found, lowest, self.features, self.costs, oracle.cleared_memory(self._memory_rows)
        floors = device.upload(self._floors) if self._has_unseen else None
        kernel = "exploring", "explore", oracle.system_name, self._n_hidden, self._n_pieces, _THREADS
        inputs = *self._work, oracle.path, *oracle.addresses, floors, *self._model
        device.launch(kernel, (self._n_blocks,), (_THREADS,), *outputs, *inputs)
        words = device.download(found)
        n_steps, first_records = words[:n_cuts], self._first_records[:-1]
        self.records = ranges(first_records, n_steps)
        self.steps = self.records - first_records.repeat(n_steps)
        return words[n_cuts:].view(F32)

    def learn(self) -> Learned:
        device = self._device
        upper = self._network.upper
        n_rows = len(self.records)
        n_classes = self._n_classes
        # All that the host needs comes back in one array. The product's part goes first, to be aligned.
        starts = offsets_of(numpy.array([upper.size, n_classes, n_rows, n_rows, n_classes])).tolist()
        summary = device.zeros(starts[-1], F32)
        d_scores, hidden, d_sums = (
            device.empty((n_rows, width), F32)
            for width in (n_classes, self._n_hidden, self._n_hidden * self._n_pieces)
        )
        features = device.empty((n_rows, self._n_features), I32)
        taken = numpy.array([self.records, self.steps], I32).T
        _buffer, (at_taken, at_floors) = upload_together(device, taken, self._floors)
        per_step = [device.address(summary) + start * F32.itemsize for start in starts[2:-1]]
        outputs = *per_step, d_scores, hidden, d_sums, features
        inputs = at_taken, self.features, self.costs, self._upper_by_class, at_floors, *self._model
        kernel = "exploring", "learn", self._n_features, self._n_hidden, self._n_pieces
        device.launch(kernel, (n_rows,), (WARP,), *outputs, *inputs)
        if upper.size:
            matmul(device, d_scores, hidden, trans_a=True, out=summary)
            backprop_bias(device, summary[starts[1] : starts[2]], d_scores)
        d_upper, d_upper_bias, losses, least_costs, was_free = numpy.split(
            device.download(summary), starts[1:-1]
        )
        return Learned(
            float(losses.sum()),
            bool(least_costs.max() > 0),
            numpy.flatnonzero(was_free).tolist(),
            d_upper.reshape(upper.shape),
            d_upper_bias,
            features,
            d_sums,
        )
