"""What the pipeline benchmarks share: the sides, timing them in turn, and the rows that result."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import spacy
from spacy.language import Language
from thinc.api import use_ops

import ops_plugin

from ..memory import fresh_pool
from ..results import Row

# Prepares a turn, untimed, and returns the work to time.
Turn = Callable[[], Callable[[], Any]]
# A job sets up and warms up, yields None, and then measures and yields its rows.
Job = Iterator[Row | None]
REPEATS = 10


@dataclass(frozen=True)
class Contest:
    corpus: Path
    pipeline: str
    dry_run: bool

    def sized(self, real: int, dry: int = 2) -> int:
        return dry if self.dry_run else real

    @contextmanager
    def on(self, side: str) -> Iterator[None]:
        """A side is "stock", "cpu", or starts with "ours". Any other needs no backend."""
        if not side.startswith("ours"):
            with use_ops("cupy" if side == "stock" and not self.dry_run else "cpu"):
                yield
            return
        ops_plugin.activate("emulator" if self.dry_run else "gpu")
        try:
            yield
        finally:
            ops_plugin.deactivate()

    def load(self, side: str) -> Language:
        with self.on(side):
            nlp = spacy.load(self.pipeline)
            return ops_plugin.accelerate(nlp) if side == "ours" else nlp

    def wait(self) -> None:
        if not self.dry_run:
            import cupy

            cupy.cuda.runtime.deviceSynchronize()

    def seconds(self, turns: dict[str, Turn], rounds: int) -> dict[str, float]:
        """Each side's median, with the sides taking turns."""
        times: dict[str, list[float]] = {side: [] for side in turns}
        for _ in range(1 if self.dry_run else rounds):
            for side, turn in turns.items():
                with self.on(side):
                    work = turn()
                    self.wait()
                    start = time.perf_counter()
                    work()
                    self.wait()
                    times[side].append(time.perf_counter() - start)
        return {side: median(samples) for side, samples in times.items()}

    def pool(self, limit: int = 0) -> AbstractContextManager[Callable[[], float]]:
        return fresh_pool(self.dry_run, limit)

    def mebibytes(self, turns: dict[str, Turn]) -> dict[str, float]:
        sizes = {}
        for side, turn in turns.items():
            with self.on(side):
                work = turn()
                with self.pool() as size:
                    work()
                    sizes[side] = size()
        return sizes


def repeated(call: Callable[[], Any]) -> Callable[[], Any]:
    """Work of a few milliseconds runs REPEATS times a turn, or the other sides' turns would leave it cold."""
    return lambda: deque((call() for _ in range(REPEATS)), maxlen=0)


def row(name: str, unit: str, values: dict[str, float], scale: float = 1, **bars: float) -> Row:
    """Less is better. Each bar is the least that a side's value over ours may be."""
    met = all(values[side] >= factor * values["ours"] for side, factor in bars.items())
    rounded = {side: float(f"{value * scale:.4g}") for side, value in values.items()}
    return {"name": name, "unit": unit, "values": rounded, "bars": bars, "met": met}
