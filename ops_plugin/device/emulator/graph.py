"""The emulator's graphs. As on a card, they know their memory only by its addresses."""

import ctypes
from collections.abc import Callable, Sequence

from ..graph import Clear, Command, Copy, Graph
from .counting import COUNTS, count_wait


class EmulatedGraph(Graph):
    def __init__(self, commands: Sequence[Command], run_kernel: Callable[..., None]) -> None:
        self._commands, self._run_kernel = commands, run_kernel

    def start_turn(self) -> None:
        """The emulator has no streams, and finishes all work at once."""

    def launch(self) -> None:
        COUNTS.update(["launches", "replays"])
        for command in self._commands:
            if isinstance(command, Clear):
                ctypes.memset(command.address, 0, command.n_bytes)
            elif isinstance(command, Copy):
                COUNTS["uploads"] += command.is_upload
                ctypes.memmove(command.target, command.source, command.n_bytes)
            else:
                self._run_kernel(*command)

    def wait(self) -> None:
        count_wait()

    end_turn = start_turn
