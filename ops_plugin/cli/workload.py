"""Shares out the texts among the passes of `compare`, so that a slow CPU does not hold the command up."""

import math
from dataclasses import dataclass
from time import perf_counter

from spacy.language import Language

from .passes import first_characters

# No pass gets less than about a paragraph, however slow the CPU is.
_FEWEST_CHARACTERS = 1000
# A trial that takes this long shows the CPU's speed well enough.
_TRIAL_SECONDS = 1.0
# The emulator annotates the same texts as the CPU, and takes about this many times as long over a CNN.
_EMULATOR_SLOWDOWN = 10
# These keep the lesser passes to seconds on a card. The first is about 100,000 words.
_MOST_COMPONENT_CHARACTERS = 500_000
_MOST_CALLS, _MOST_CALL_CHARACTERS = 200, 100_000
# The shares of the CPU's allowance that its lesser passes get. Single calls are slower than batches.
_COMPONENTS_SHARE, _CALLS_SHARE = 1 / 4, 1 / 8


@dataclass(frozen=True)
class Workload:
    texts: list[str]
    cpu_characters: float  # how many the CPU annotates in the time that it is allowed

    @property
    def compared(self) -> list[str]:
        """Every side annotates just these, since a doc's batch can affect its annotations."""
        return self._start(self.cpu_characters)

    def for_calls(self, on_card: bool) -> list[str]:
        allowance = math.inf if on_card else _CALLS_SHARE * self.cpu_characters
        return self._start(min(allowance, _MOST_CALL_CHARACTERS))[:_MOST_CALLS]

    def for_components(self, on_card: bool) -> list[str]:
        allowance = math.inf if on_card else _COMPONENTS_SHARE * self.cpu_characters
        return self._start(min(allowance, _MOST_COMPONENT_CHARACTERS))

    def _start(self, n_characters: float) -> list[str]:
        return first_characters(self.texts, max(n_characters, _FEWEST_CHARACTERS))


def plan_workload(cpu_nlp: Language, texts: list[str], cpu_seconds: int, has_gpu: bool) -> Workload:
    """Tries the pipeline on more and more of the texts, until it is clear how fast the CPU is."""
    allowed_seconds = cpu_seconds if has_gpu else cpu_seconds / _EMULATOR_SLOWDOWN
    n_characters, all_characters = _FEWEST_CHARACTERS, sum(map(len, texts))
    # A pipeline's first call also sets up its libraries.
    _seconds_for(cpu_nlp, first_characters(texts, n_characters))
    while True:
        trial = first_characters(texts, n_characters)
        seconds = _seconds_for(cpu_nlp, trial)
        if seconds >= _TRIAL_SECONDS or n_characters >= all_characters:
            return Workload(texts, allowed_seconds * sum(map(len, trial)) / seconds)
        n_characters *= 2


def _seconds_for(nlp: Language, texts: list[str]) -> float:
    start = perf_counter()
    list(nlp.pipe(texts))
    return perf_counter() - start
