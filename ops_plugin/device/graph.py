"""Device work as plain data, which a device can turn into a graph that one call launches."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from .array_types import Shape
from .source import Kernel


class Launch(NamedTuple):
    kernel: Kernel
    grid: Shape
    block: Shape
    arguments: tuple[int | float | None, ...]  # with an address for each array


class Clear(NamedTuple):
    address: int
    n_bytes: int


class Copy(NamedTuple):
    """Between the device and pinned memory on the host."""

    target: int
    source: int
    n_bytes: int
    is_upload: bool


Command = Launch | Clear | Copy


class Graph(ABC):
    """Commands that run in order, on the caller's stream. Their memory serves one turn at a time."""

    @abstractmethod
    def start_turn(self) -> None:
        """Holds back the caller's stream until the last turn's work is done, whichever stream has that."""

    @abstractmethod
    def launch(self) -> None: ...

    @abstractmethod
    def wait(self) -> None:
        """Waits for the caller's stream."""

    @abstractmethod
    def end_turn(self) -> None: ...
