"""What a process does to time one side of one workload."""

import cProfile
import pstats
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from . import card
from .sides import Side
from .workloads import Call, Workload

N_PROFILED_FUNCTIONS = 45

# Each trial's calls, on a pipeline that has seen nothing, from `load` until `measure` takes them.
_loaded: dict[tuple[str, Side], Sequence[Call]] = {}


class Trial(NamedTuple):
    workload: str
    side: Side

    def __str__(self) -> str:
        return f"{self.workload}, {self.side.name}, {self.side.precision}"


class Measurement(NamedTuple):
    """The median and the mean of the calls, and the peak over all of them."""

    seconds: float
    mean_seconds: float
    peak: card.Peak


def warm_up(trial: Trial, workload: Workload) -> None:
    """This uses a pipeline of its own, so that the timed one learns nothing from it."""
    with trial.side.active():
        for call in workload.calls(workload.load(trial.side), warming=True):
            call()


def load(trial: Trial, workload: Workload) -> None:
    # The last pipeline goes first, so that the two are not on the card together.
    card.forget_peak(trial.side.on_gpu)
    with trial.side.active():
        _loaded[trial] = workload.calls(workload.load(trial.side), warming=False)
    card.forget_peak(trial.side.on_gpu)


def measure(trial: Trial) -> Measurement:
    on_gpu = trial.side.on_gpu
    with trial.side.active():
        seconds = [card.seconds_for(call, on_gpu) for call in _loaded.pop(trial)]
    return Measurement(median(seconds), fmean(seconds), card.peak(on_gpu))


def profile(trial: Trial) -> None:
    with trial.side.active(), cProfile.Profile() as profiler:
        for call in _loaded.pop(trial):
            card.seconds_for(call, trial.side.on_gpu)
    print(f"The profile of {trial}")
    pstats.Stats(profiler).strip_dirs().sort_stats("cumulative").print_stats(N_PROFILED_FUNCTIONS)
    print(flush=True)
