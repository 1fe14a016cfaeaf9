"""What a workload is: how to build it, what to time, its unit, and how to check its answer."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .data import Data
from .sides import Side

MICRO, MILLI = 1e6, 1e3

Call = Callable[[], object]
# Each key names a figure and ends up in the docs, as "GPU MiB" does.
Figures = dict[str, float]


@dataclass(frozen=True)
class Context:
    """What a workload is built from, in the process of one side. That side's backend is switched on."""

    side: Side
    data: Data
    dry_run: bool
    has_card: bool
    # The card's busy time is wanted and not the clock's, so a part of the work is enough.
    is_profiled: bool = False
    # Whether this process has built the workload before, and so has loaded its kernels.
    is_warm: bool = False
    # Is closed once the workload has been measured.
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def on_card(self) -> bool:
        return self.has_card and self.side.backend != "cpu"

    def sized(self, real: int, dry: int = 2) -> int:
        return dry if self.dry_run else real

    def folder(self) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))


class Timed(NamedTuple):
    """A workload that is ready to time. Each call is timed alone, until the card is idle."""

    calls: Sequence[Call] = ()
    # Turns the seconds of the median call into the workload's unit.
    scale: float = 1
    # Is called after the timing. The workload's `check` gets what it returns.
    answer: Callable[[], object] | None = None
    # Takes the seconds of each call, and gives further figures, or another for the workload's unit.
    figures: Callable[[list[float]], Figures] | None = None
    # The bytes that a call must read and write, if its share of the card's bandwidth is wanted.
    moved_bytes: int = 0


class Verdict(NamedTuple):
    passes: bool
    note: str


@dataclass(frozen=True)
class Workload:
    # The part before the first slash is a group that it belongs to.
    name: str
    unit: str
    # Does all that is off the clock, while other processes do the same. None leaves this side out.
    build: Callable[[Context], Timed | None]
    # Takes the plugin's answer and the reference's. Without it, `build` or a call raises for a wrong answer.
    check: Callable[[Any, Any], Verdict] | None = None
    # The first is the plugin, and the second is the reference.
    sides: tuple[str, ...] = ("ours", "stock")
    groups: tuple[str, ...] = ()
    # How often the plugin's sides are built and timed. The others are slow and steady, and get one pass.
    passes: int = 1
    # Runs once on the plugin's side before any side is built, to make what they all load.
    setup: Callable[[Context], object] | None = None
    # The sides for which the card's busy time is measured too.
    busy_sides: tuple[str, ...] = ()
    # "side": each side has a process, which also serves other workloads.
    # "own": each side has a new process, for work that depends on a process's past or changes its future.
    # "shared": one process builds all the sides once, and they take turns at making their one short call.
    # No backend is switched on between turns, so that call must not depend on thinc's current one.
    process: str = "side"
    # Without a card, the plugin is on the emulator and every other side is on the CPU, as in a dry run.
    needs_card: bool = True

    def is_in(self, group: str) -> bool:
        return group in self.groups or self.name.startswith(f"{group}/")
