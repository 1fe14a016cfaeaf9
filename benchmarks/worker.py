"""A spawned process that runs one function at a time, so that a crash or a hang costs only that call."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from typing import Any, TypeVar
from unittest import mock

Result = TypeVar("Result")

# The environment of a process that stands for one CPU core.
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")}

_spawning = threading.Lock()


class Worker:
    """The process starts at once, and again at the first call after `stop`."""

    def __init__(self, timeout: float, environment: Mapping[str, str] | None = None) -> None:
        self._timeout, self._environment = timeout, environment or {}
        self._start()

    def _start(self) -> None:
        self._pool = futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._is_running = True
        # The first job spawns the process, which takes this one's environment. Patching empties that for a
        # moment as it ends, so other threads must not spawn meanwhile.
        with _spawning, mock.patch.dict(os.environ, self._environment):
            self._pid = self._pool.submit(os.getpid)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if not self._is_running:
            self._start()
        try:
            return self._pool.submit(function, *arguments).result(self._timeout)
        except BrokenProcessPool:
            self._is_running = False
            raise RuntimeError("the process died") from None
        except futures.TimeoutError:
            self.stop()
            raise TimeoutError(f"no answer in {self._timeout:g} s") from None

    def stop(self) -> None:
        """Kills it, since a process that has lost its CUDA context prints many errors as it exits."""
        if self._is_running:
            self._is_running = False
            with suppress(BrokenProcessPool, ProcessLookupError):
                os.kill(self._pid.result(), signal.SIGKILL)
            self._pool.shutdown()
