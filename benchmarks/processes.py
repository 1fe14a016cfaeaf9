"""A process that runs one function at a time, so that a crash or a hang costs only that call."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

_starting = threading.Lock()


class CallError(Exception):
    """The function raised, and this is its traceback; or its process died, or did not answer in time."""


def _serve(connection: Connection, environment: Mapping[str, str], site: Path | None) -> None:
    # With a group of its own, the process takes whatever it has started along when it is killed.
    os.setpgid(0, 0)
    # A spawned process would otherwise spawn its own, where a user's program has the platform's default.
    multiprocessing.set_start_method(None, force=True)
    os.environ.update(environment)
    if site:
        sys.path.insert(0, str(site))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    while True:
        try:
            function, arguments = connection.recv()
            connection.send((function(*arguments), ""))
        except (EOFError, BrokenPipeError):
            return
        except Exception:
            connection.send((None, traceback.format_exc()))


class Process:
    """It starts at the first call, and again at the first after `stop`. `site` comes first on its path."""

    def __init__(self, environment: Mapping[str, str] | None = None, site: Path | None = None) -> None:
        self._settings = environment or {}, site
        self._process: multiprocessing.process.BaseProcess | None = None
        self._one_call, self._is_closed = threading.Lock(), False

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def _start(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        with _starting:
            if self._is_closed:
                raise CallError("the run has ended")
            self._connection, theirs = spawning.Pipe()
            self._process = spawning.Process(target=_serve, args=(theirs, *self._settings))
            self._process.start()
        theirs.close()

    def call(self, timeout: float, function: Callable[..., Result], *arguments: object) -> Result:
        with self._one_call:
            if self._process is None:
                self._start()
            try:
                self._connection.send((function, arguments))
                if not self._connection.poll(timeout):
                    self.stop()
                    raise CallError(f"no answer in {timeout:g} s")
                result, error = self._connection.recv()
            except (EOFError, OSError):
                self.stop()
                raise CallError("the process died") from None
        if error:
            raise CallError(error)
        return result

    def stop(self) -> None:
        """Kills it, since a process that has lost its CUDA context prints many errors as it exits."""
        process, self._process = self._process, None
        if process and process.pid:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.join()

    def close(self) -> None:
        """Stops it for good. After Ctrl-C a thread might start it again, and Python would never exit."""
        with _starting:
            self._is_closed = True
        self.stop()
