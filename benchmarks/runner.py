"""Runs workloads. A few are built at once, on all their sides, and then timed one side at a time."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from . import measuring
from .data import Data
from .processes import CallError, Process
from .results import Row
from .sides import SIDES, Side
from .workload import Figures, Workload

TRACEBACK_LINES = 14
# An earlier version has a process of its own, so it can take turns at a short call only pass by pass.
PASSES_BESIDE_EARLIER = 5


@dataclass(frozen=True)
class Options:
    data: Data
    dry_run: bool = False
    # These are the only sides that run, besides the earlier versions.
    sides: Sequence[str] = tuple(SIDES)
    earlier: Sequence[Side] = ()
    passes: int | None = None
    busy: bool = True
    # How many workloads are built at once.
    jobs: int = 1
    timeout: float = 300


@dataclass
class Entry:
    """One side of one workload, and what it has given so far."""

    workload: Workload
    side: Side
    process: Process
    passes: list[Figures] = field(default_factory=list)
    busy: Figures = field(default_factory=dict)
    kernels: Figures = field(default_factory=dict)
    answer: object = None
    error: str = ""
    # An entry that has failed, or whose workload leaves its side out, is asked nothing more.
    is_out: bool = False


class Runner:
    """`keep` gets a workload's row after each pass, and whether that pass was its last."""

    def __init__(self, options: Options, keep: Callable[[Row, bool], None]) -> None:
        self._options, self._keep = options, keep
        self._processes: dict[object, Process] = {}
        self._start = time.perf_counter()

    def run(self, workloads: Sequence[Workload]) -> None:
        jobs = self._options.jobs
        waves = [self._plan(workloads[i : i + jobs]) for i in range(0, len(workloads), jobs)]
        rows = [row for wave in waves for row in wave]
        try:
            first_users = {entry.process: entry for row in reversed(rows) for entry in reversed(row)}
            _at_once(self._probe, list(first_users.values()))
            self._say(f"{len(first_users)} processes have started")
            for wave in waves:
                self._time(wave)
            # Launches are slower in a process that has used the profiler, so all the timing comes first.
            for wave in waves if self._options.busy else ():
                self._profile(wave)
        finally:
            _at_once(Process.close, list(self._processes.values()))

    def _say(self, message: str) -> None:
        print(f"{time.perf_counter() - self._start:4.0f} s  {message}", flush=True)

    def _plan(self, wave: Sequence[Workload]) -> list[list[Entry]]:
        """Within a wave, no two workloads have the same process, unless it is a dry run."""
        rows, n_used = [], Counter[str]()
        for workload in wave:
            sides = [SIDES[name] for name in workload.sides if name in self._options.sides]
            sides[1:1] = self._options.earlier
            hosts = [SIDES["ours"] if self._shares(workload, side) else side for side in sides]
            is_own = workload.process == "own" and not self._options.dry_run
            if not is_own and not self._options.dry_run:
                n_used.update({host.name for host in hosts})
            row = []
            for side, host in zip(sides, hosts, strict=True):
                key = host.name, workload.name if is_own else n_used[host.name]
                process = self._processes.setdefault(key, Process(host.environment, host.site))
                row.append(Entry(workload, side, process))
            rows.append(row)
        return [row for row in rows if row]

    def _shares(self, workload: Workload, side: Side) -> bool:
        return not side.site and (self._options.dry_run or workload.process == "shared")

    def _probe(self, entry: Entry) -> None:
        arguments = entry.workload.name, entry.side, self._options.data, self._options.dry_run
        try:
            entry.process.call(self._options.timeout, measuring.probe, *arguments)
        except CallError:
            # After a kernel has faulted, only a new process can use the card.
            entry.process.stop()

    def _ask(self, entry: Entry, function: Callable[..., Any], *arguments: object) -> Any:
        if entry.is_out:
            return None
        name = entry.workload.name
        try:
            return entry.process.call(self._options.timeout, function, name, entry.side, *arguments)
        except CallError as error:
            lines = str(error).strip().splitlines()
            entry.error, entry.is_out = lines[-1][:300], True
            self._say("\n".join([f"Error in {name}, on {entry.side.name}:", *lines[-TRACEBACK_LINES:]]))
            self._probe(entry)
            return None

    def _build(self, entries: list[Entry], is_profiled: bool = False) -> None:
        """The sides of a shared process are built in their order, so the plugin's is first."""

        def build(process: Process) -> None:
            for entry in entries:
                if entry.process is process:
                    arguments = self._options.data, self._options.dry_run, is_profiled
                    entry.is_out = not self._ask(entry, measuring.build, *arguments)

        _at_once(build, list({entry.process for entry in entries}))

    def _n_passes(self, entry: Entry) -> int:
        is_shared = entry.workload.process == "shared"
        if not (entry.side.is_plugin or is_shared):
            return 1
        usual = PASSES_BESIDE_EARLIER if is_shared and self._options.earlier else entry.workload.passes
        return self._options.passes or (1 if self._options.dry_run else usual)

    def _time(self, wave: list[list[Entry]]) -> None:
        arguments = self._options.data, self._options.dry_run
        firsts = [row[0] for row in wave if row[0].workload.setup]
        _at_once(lambda entry: self._ask(entry, measuring.set_up, *arguments), firsts)
        for number in range(max((self._n_passes(row[0]) for row in wave), default=0)):
            due = [[entry for entry in row if number < self._n_passes(entry)] for row in wave]
            self._build([e for row in due for e in row if not number or e.workload.process != "shared"])
            for row, entries in zip(wave, due, strict=True):
                # The order alternates, so that a drift in the host's speed favours no side.
                self._measure(entries[:: -1 if number % 2 else 1])
                if not number and row[0].workload.check:
                    _at_once(self._collect_answer, _checked(row))
                if entries:
                    self._keep(_as_row(row), number + 1 == self._n_passes(row[0]))
        _at_once(self._release, [entry for row in wave for entry in row])

    def _measure(self, entries: list[Entry]) -> None:
        """One pass of one workload. The sides that share a process are timed in one call to it."""
        groups = defaultdict[object, list[Entry]](list)
        for entry in entries:
            if not entry.is_out:
                groups[entry.process if entry.workload.process == "shared" else entry.side.name].append(entry)
        for group in groups.values():
            # After an error each side is timed alone, so that only the faulty one drops out.
            if len(group) == 1 or not self._measure_together(group):
                for entry in group:
                    entry.passes += self._ask(entry, measuring.measure) or []

    def _measure_together(self, entries: list[Entry]) -> bool:
        """Returns whether it went well. If not, no side has gained a pass."""
        name, sides = entries[0].workload.name, [entry.side for entry in entries]
        try:
            measured = entries[0].process.call(self._options.timeout, measuring.measure, name, *sides)
        except CallError:
            return False
        for entry, figures in zip(entries, measured, strict=True):
            entry.passes.append(figures)
        return True

    def _collect_answer(self, entry: Entry) -> None:
        entry.answer = self._ask(entry, measuring.answer)

    def _release(self, entry: Entry) -> None:
        is_profiled_later = self._options.busy and entry.side.name in entry.workload.busy_sides
        if entry.workload.process == "own" and not (self._options.dry_run or is_profiled_later):
            self._ask(entry, measuring.release)
            entry.process.stop()
        elif entry.process.is_running:
            with suppress(CallError):
                entry.process.call(self._options.timeout, measuring.release, entry.workload.name, entry.side)

    def _profile(self, wave: list[list[Entry]]) -> None:
        chosen = [[e for e in row if e.side.name in e.workload.busy_sides and not e.is_out] for row in wave]
        self._build([entry for entries in chosen for entry in entries], is_profiled=True)
        for row, entries in zip(wave, chosen, strict=True):
            for entry in entries:
                entry.busy, entry.kernels = self._ask(entry, measuring.profile) or ({}, {})
                self._ask(entry, measuring.release)
            if entries:
                self._keep(_as_row(row), True)


def _at_once(function: Callable[[Any], object], items: list[Any]) -> None:
    threads = ThreadPoolExecutor(len(items) or 1)
    try:
        list(threads.map(function, items))
    finally:
        # After Ctrl-C, the calls end when their processes are stopped.
        threads.shutdown(wait=False)


def _checked(row: list[Entry]) -> list[Entry]:
    return [entry for entry in row if entry.side.name in entry.workload.sides[:2]]


def _figures(entry: Entry) -> Iterator[tuple[str, float]]:
    for key in entry.passes[0] if entry.passes else ():
        yield key, median(figures[key] for figures in entry.passes)
    yield from entry.busy.items()


def _rounded(value: float) -> float:
    return value if isinstance(value, int) else float(f"{value:.4g}")


def _as_row(entries: list[Entry]) -> Row:
    workload, figures = entries[0].workload, defaultdict(dict)
    for entry in entries:
        for key, value in _figures(entry):
            figures[key][entry.side.name] = _rounded(value)
    row: Row = {"name": workload.name, "figures": dict(figures)}
    if errors := {entry.side.name: entry.error for entry in entries if entry.error}:
        row["errors"] = errors
    if entries[0].kernels:
        row["kernels"] = {name: _rounded(value) for name, value in entries[0].kernels.items()}
    checked = _checked(entries)
    is_whole = len(checked) == len(workload.sides[:2]) and all(e.passes or not e.error for e in checked)
    if is_whole and workload.check:
        answers = [entry.answer for entry in checked]
        is_whole = all(answer is not None for answer in answers)
        if is_whole:
            row["agrees"], row["check"] = workload.check(*answers)
    # The docs go on showing the last row that had both the plugin and its reference.
    return row if is_whole else row | {"partial": True}
