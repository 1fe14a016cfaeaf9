"""How a kernel tells the host what it found in its input."""

from collections.abc import Callable
from typing import NamedTuple

import numpy


class Findings(NamedTuple):
    """The fields of `Report` in kernels/common.cuh."""

    has_bad_index: int
    bad_index: int
    shortest: int
    longest: int
    total: int


class Report:
    """Host memory that kernels write to directly, which saves a launch to clear it and a copy back."""

    def __init__(self, words: numpy.ndarray, address: int, wait: Callable[[], None]) -> None:
        words.fill(0)
        self.address = address
        self._words = words
        self._wait = wait
        self._findings: Findings | None = None

    def read(self) -> Findings:
        """Waits for the device on the first call only."""
        if self._findings is None:
            self._wait()
            self._findings = Findings(*self._words.tolist())
        return self._findings

    def rejected(self, dtype: numpy.dtype) -> int | None:
        """An index of this dtype that a kernel found out of range, if there was one."""
        found = self.read()
        if not found.has_bad_index:
            return None
        return found.bad_index % 2**64 if dtype.kind == "u" else found.bad_index
