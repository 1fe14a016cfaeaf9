"""Times the host's share of a job with no card.

The emulator does the job once, and what the host downloads is kept. In playback no kernel runs, and the host
gets those downloads again, so it does all that it would do beside a card that took no time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from unittest import mock

import numpy

from ops_plugin.device.emulator.device import Emulator

# A small batch would be replayed from a graph, whose results reach the host in another way.
_without_graphs = mock.patch("ops_plugin.fusion.size_classes.MOST_ROWS", 0)


@contextmanager
def keeping_downloads() -> Iterator[list[numpy.ndarray]]:
    kept, download = [], Emulator.download

    def keep(device: Emulator, array: numpy.ndarray, pinned: bool = False) -> numpy.ndarray:
        kept.append(download(device, array))
        return kept[-1].copy()

    with _without_graphs, mock.patch.object(Emulator, "download", keep):
        yield kept


@contextmanager
def playing_back(downloads: Sequence[numpy.ndarray]) -> Iterator[None]:
    """The job may be done any number of times."""
    due = cycle(downloads)

    def download(device: Emulator, array: numpy.ndarray, pinned: bool = False) -> numpy.ndarray:
        kept = next(due)
        if kept.shape != array.shape:
            raise RuntimeError("the job asks for other downloads than it did on the emulator")
        device.counts["waits"] += 1
        return kept.copy()

    def launch(device: Emulator, *arguments: object, **options: object) -> None:
        device.counts["launches"] += 1

    def upload(device: Emulator, array: numpy.ndarray) -> numpy.ndarray:
        device.counts["uploads"] += 1
        return numpy.array(array)

    def empty(device: Emulator, shape: tuple[int, ...], dtype: str) -> numpy.ndarray:
        return numpy.empty(shape, dtype)

    idle = dict.fromkeys(["launch", "gemm", "assign"], launch) | dict.fromkeys(["empty", "zeros"], empty)
    with _without_graphs, mock.patch.multiple(Emulator, download=download, upload=upload, **idle):
        yield
