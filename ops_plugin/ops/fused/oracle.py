"""The docs of a training step on the device, and the oracle's way through the long ones."""

from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array
from ...device.base import Device
from ..support.checks import I32
from ..support.grid import WARP
from ..support.packing import upload_together
from .decode import System


class Lessons(NamedTuple):
    """The docs that have gold annotation. In `presets` and `gold`, each starts with a row for no token."""

    lengths: numpy.ndarray
    tokens_before: numpy.ndarray  # in the batch, which may have other docs too
    link_counts: numpy.ndarray
    presets: numpy.ndarray
    gold: numpy.ndarray  # the system's `Gold` in each row
    links: numpy.ndarray  # the system's `Link` in each row


class Oracle:
    """Starts on the first `n_long` lessons at once, so that the host can do other work meanwhile."""

    def __init__(
        self,
        device: Device,
        system: System,
        n_features: int,
        actions: numpy.ndarray,
        lessons: Lessons,
        n_long: int,
    ) -> None:
        self.device, self.system, self.lengths = device, system, lessons.lengths
        self.system_name, self._n_long = f"{system.name}<{n_features}>", n_long
        first_rows = offsets_of(lessons.lengths + 1)
        self._first_moves = offsets_of(lessons.lengths * system.moves_per_token)
        starts = first_rows, offsets_of(lessons.link_counts), self._first_moves
        table = numpy.array([lessons.lengths, lessons.tokens_before, *(each[:-1] for each in starts)], I32).T
        parts = (part.astype(I32, copy=False) for part in (lessons.presets, lessons.gold, lessons.links))
        # What the kernels take from `lessons` to `actions`.
        self._buffer, self.addresses = upload_together(device, table, *parts, actions)
        self.path: Array | None = None
        if n_long:
            self._start(int(first_rows[n_long]), len(actions))

    def _start(self, n_rows: int, n_classes: int) -> None:
        device, n_long, most_moves = self.device, self._n_long, int(self._first_moves[self._n_long])
        self.path, self._found = device.empty(most_moves, I32), device.empty(n_long + most_moves, I32)
        fronts = device.address(self._found) + n_long * I32.itemsize
        outputs = self._found, fronts, self.path, self.cleared_memory(n_rows)
        kernel = "oracle", "follow_oracle", self.system_name
        device.launch(kernel, (n_long,), (WARP,), *outputs, *self.addresses, n_classes)

    def cleared_memory(self, n_rows: int) -> Array:
        """Room for states of this many tokens, counting one for no token in each."""
        return self.device.zeros(n_rows * (self.system.result_words + self.system.scratch_words), I32)

    def read_fronts(self) -> list[numpy.ndarray]:
        """For each long doc, the buffer's first token after each move: from 0, or -1 if there is none."""
        if not self._n_long:
            return []
        n_moves, fronts = numpy.split(self.device.download(self._found), [self._n_long])
        return [fronts[first : first + n] - 1 for first, n in zip(self._first_moves, n_moves, strict=False)]
