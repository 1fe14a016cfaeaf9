"""What a side's process does for the runner: it builds workloads, times them and gives their answers."""

import gc
from dataclasses import replace
from statistics import mean, median

import spacy

from . import card
from .data import Data
from .sides import Side
from .workload import Call, Context, Figures, Timed
from .workloads import WORKLOADS

N_KERNELS_NAMED = 5
# The most calls in one side's turn, and the seconds after which it makes no further one.
TURN = 5, 0.001
# The sides take turns until this many seconds have been timed, within these numbers of rounds.
ROUNDS_SECONDS, FEWEST_ROUNDS, MOST_ROUNDS = 0.05, 3, 60
# As `TURN`, for the card's busy time.
PROFILED_TURN = 40, 0.008

# This process holds the workloads that are built and not yet released, by name and side.
_built: dict[tuple[str, str], tuple[Context, Timed]] = {}
_warm: set[tuple[str, str]] = set()
_switched_on: tuple[str, bool] | None = None


def _switch_on(context: Context) -> None:
    global _switched_on
    if (wanted := (context.side.name, context.has_card)) != _switched_on:
        context.side.switch_on(context.has_card)
        _switched_on = wanted


def _enter(name: str, side: Side, data: Data, dry_run: bool, is_profiled: bool = False) -> Context:
    has_card = WORKLOADS[name].needs_card and not dry_run
    context = Context(side, data, dry_run, has_card, is_profiled, is_warm=(name, side.name) in _warm)
    _switch_on(context)
    return context


def set_up(name: str, side: Side, data: Data, dry_run: bool) -> None:
    context = _enter(name, side, data, dry_run)
    with context.cleanup:
        WORKLOADS[name].setup(context)


def build(name: str, side: Side, data: Data, dry_run: bool, is_profiled: bool) -> bool:
    """Returns whether the workload has this side."""
    release(name, side)
    context = _enter(name, side, data, dry_run, is_profiled)
    if is_profiled and context.on_card:
        # The profiler's first use takes seconds, which all the processes can spend at once. Nothing is
        # measured here, since they share the card.
        card.busy_seconds([], on_card=True)
    with context.cleanup:
        timed = WORKLOADS[name].build(context)
        card.wait(context)
        if timed is None:
            return False
        _built[name, side.name] = replace(context, cleanup=context.cleanup.pop_all()), timed
    _warm.add((name, side.name))
    if WORKLOADS[name].process != "shared" and not dry_run:
        # What building has left behind is not the timed calls' to collect.
        gc.collect()
    return True


def _take(name: str, side: Side) -> tuple[Context, Timed]:
    context, timed = _built[name, side.name]
    _switch_on(context)
    return context, timed


def _repeat(context: Context, call: Call, most_calls: int, most_seconds: float) -> list[float]:
    seconds = list[float]()
    while len(seconds) < most_calls and sum(seconds) < most_seconds:
        seconds.append(card.seconds_for(context, call))
    return seconds


def in_turns(calls: list[tuple[Context, Call]]) -> list[float]:
    """The seconds of each short call, as the mean of the middle half of its times.

    A host's speed can change by half from one moment to the next. Brief turns give all calls the same
    moments, and a median would jump from the quick times to the slow.
    """
    times, total = [list[float]() for _ in calls], 0.0
    for number in range(MOST_ROUNDS):
        if number >= FEWEST_ROUNDS and total > ROUNDS_SECONDS:
            break
        for seconds, (context, call) in zip(times, calls, strict=True):
            seconds += (turn := _repeat(context, call, *TURN))
            total += sum(turn)
    return [mean(sorted(each)[(cut := (len(each) + 1) // 4) : len(each) - cut]) for each in times]


def measure(name: str, *sides: Side) -> list[Figures]:
    """Only the sides of a shared process come together. Their calls are bound to their own backends."""
    workload, built = WORKLOADS[name], [_take(name, side) for side in sides]
    if workload.process == "shared" and not built[0][0].dry_run:
        times = [[each] for each in in_turns([(context, timed.calls[0]) for context, timed in built])]
    else:
        times = [[card.seconds_for(context, call) for call in timed.calls] for context, timed in built]
    return [_figures(workload.unit, timed, seconds) for (_, timed), seconds in zip(built, times, strict=True)]


def _figures(unit: str, timed: Timed, seconds: list[float]) -> Figures:
    figures = {unit: median(seconds) * timed.scale} if seconds and unit else {}
    return figures | (timed.figures(seconds) if timed.figures else {})


def profile(name: str, side: Side) -> tuple[Figures, dict[str, float]]:
    """The card's busy time in the workload's unit, and the part of it that the longest kernels take."""
    context, timed = _take(name, side)
    calls = list(timed.calls)
    if WORKLOADS[name].process == "shared" and not context.dry_run:
        calls *= len(_repeat(context, calls[0], *PROFILED_TURN))
    kernels = card.busy_seconds(calls, context.on_card)
    if context.on_card and not kernels:
        raise RuntimeError("the profiler saw no work on the card")
    n_calls = len(calls)
    figures = {f"busy {WORKLOADS[name].unit}": kernels.total() / n_calls * timed.scale}
    if timed.moved_bytes and context.on_card:
        rate = timed.moved_bytes * n_calls / kernels.total()
        figures["% of copy bandwidth"] = 100 * rate / card.copy_bytes_a_second()
    longest = kernels.most_common(N_KERNELS_NAMED)
    return figures, {kernel[:60]: seconds / n_calls * timed.scale for kernel, seconds in longest}


def answer(name: str, side: Side) -> object:
    return _take(name, side)[1].answer()


def release(name: str, side: Side) -> None:
    if built := _built.pop((name, side.name), None):
        built[0].cleanup.close()


def probe(name: str, side: Side, data: Data, dry_run: bool) -> None:
    """Raises if the card can no longer be used. At first, it has the process import and set up everything."""
    card.wait(_enter(name, side, data, dry_run))
    # spaCy imports the packages that extend it when it makes its first pipeline.
    spacy.blank("en")
