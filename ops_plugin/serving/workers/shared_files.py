"""Hands pickles between the parent and its workers in files that no process can leave behind.

A pipe gives up its contents 64 KiB at a time, and the parent's thread that reads them must win Python's lock
for each piece. While the parent builds docs or runs the user's loop, all workers would wait on that pipe.
"""

import mmap
import os
import sys
import tempfile
from multiprocessing import reduction
from typing import Any


class SharedFile:
    """A temporary file, which the system deletes once every process that has it open ends or closes it.

    It can be pickled only among the arguments that start a process.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def write(self, data: bytes) -> None:
        """The file must be empty. Only one process may write or empty it at a time."""
        with open(self._file.fileno(), "wb", closefd=False) as file:
            file.write(data)

    def read(self) -> bytes:
        # The processes share one position in the file, and several of them may be reading it.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents[:]

    def empty(self) -> None:
        self._file.seek(0)
        self._file.truncate()

    def __getstate__(self) -> object:
        if sys.platform == "win32":
            return self._file.name
        return reduction.DupFd(self._file.fileno())

    def __setstate__(self, handle: Any) -> None:
        if sys.platform == "win32":
            descriptor = os.open(handle, os.O_RDWR | os.O_BINARY | os.O_TEMPORARY)
        else:
            descriptor = handle.detach()
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
