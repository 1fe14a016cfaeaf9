"""Edits what multiprocessing sends to a process that it spawns, which that reads before it runs anything."""

import inspect
import multiprocessing.spawn
import re
import sys
from collections.abc import Callable
from multiprocessing.context import SpawnContext, SpawnProcess

from .rebinding import WHILE_ACTIVE, WHILE_INSTALLED

_GetData = Callable[[str], dict[str, object]]


class PipeWorker(SpawnProcess):
    """A worker of `nlp.pipe`. multiprocessing names each process after its class."""


class PipeWorkerContext(SpawnContext):
    Process = PipeWorker


def can_be_imported(module: str) -> bool:
    """A notebook is in no file, and a script with no `__main__` guard would do all its work again."""
    if module != "__main__":
        return hasattr(sys.modules[module], "__file__")
    try:
        return bool(re.search("""["']__main__["']""", inspect.getsource(sys.modules[module])))
    except (OSError, TypeError):
        return False


def keep_unguarded_script_from_workers() -> None:
    """They do not need it, since cloudpickle sends them the functions and classes of `__main__` whole."""

    def wrapping(get_data: _GetData) -> _GetData:
        def without_script(name: str) -> dict[str, object]:
            data = get_data(name)
            if name.startswith(PipeWorker.__name__) and not can_be_imported("__main__"):
                return {key: value for key, value in data.items() if not key.startswith("init_main_from")}
            return data

        return without_script

    WHILE_ACTIVE.wrap(multiprocessing.spawn, "get_preparation_data", wrapping)


def send_to_children(value: object) -> None:
    """Each process that the program spawns unpickles it, except the workers of `nlp.pipe`."""

    def wrapping(get_data: _GetData) -> _GetData:
        return lambda name: get_data(name) | ({} if name.startswith(PipeWorker.__name__) else {"ours": value})

    WHILE_INSTALLED.wrap(multiprocessing.spawn, "get_preparation_data", wrapping)
