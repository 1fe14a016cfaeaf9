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
        self.may_be_written = True

    def dismiss(self) -> None:
        """In place of `read`, when the host knows that the kernels have nothing to report."""
        self.may_be_written = False

    def wait(self) -> None:
        """Waits for the device on the first call only."""
        if self.may_be_written:
            self._wait()
            self.may_be_written = False

    def read(self) -> Findings:
        self.wait()
        return Findings(*self._words.tolist())

    def rejected(self, dtype: numpy.dtype) -> int | None:
        """An index of this dtype that a kernel found out of range, if there was one."""
        self.wait()
        if not self._words[0]:
            return None
        index = self.read().bad_index
        return index % 2**64 if dtype.kind == "u" else index


class ReportMemory:
    """The memory that one thread's reports take in turn."""

    def __init__(self, words: numpy.ndarray, address: int, wait_for_all_streams: Callable[[], None]) -> None:
        self._words = words
        self._address = address
        self._wait_for_all_streams = wait_for_all_streams
        self._latest: Report | None = None

    def new_report(self, wait: Callable[[], None]) -> Report:
        # Ctrl-C or an error can end a call between its launch and its read. That call's kernel may still
        # be queued, on any stream, and would write into the new report.
        if self._latest is not None and self._latest.may_be_written:
            self._wait_for_all_streams()
        self._latest = Report(self._words, self._address, wait)
        return self._latest
