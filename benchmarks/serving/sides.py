"""What each side's process does with `nlp(text)` and the batcher. A side is "ours", "stock" or "cpu"."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import spacy
from spacy.language import Language

import ops_plugin
from ops_plugin import activate

N_THREADS = 32


@dataclass(frozen=True)
class Side:
    name: str
    pipeline: str
    dry_run: bool

    def activate(self) -> None:
        if self.name == "ours":
            activate("emulator" if self.dry_run else "gpu")
        elif self.name == "stock" and not self.dry_run:
            spacy.require_gpu()

    def load(self) -> Language:
        self.activate()
        nlp = spacy.load(self.pipeline)
        return ops_plugin.accelerate(nlp) if self.name == "ours" else nlp


@cache
def pipeline_of(side: Side) -> Language:
    """The one pipeline that this process times."""
    return side.load()


def seconds_for(call: Callable[[str], object], text: str) -> float:
    start = time.perf_counter()
    call(text)
    return time.perf_counter() - start


def compile_kernels(side: Side, sentences: Sequence[str]) -> None:
    """This uses a pipeline of its own, so that the timed one learns nothing from it."""
    if side.name != "cpu" and not side.dry_run:
        nlp = side.load()
        for size in (1, 2, 4, 8, 16, 32, 64):
            for _ in nlp.pipe(sentences[: 3 * size], batch_size=size):
                pass


def warm_up(side: Side, sentences: Sequence[str]) -> None:
    compile_kernels(side, sentences)
    time_calls(side, sentences)


def time_calls(side: Side, sentences: Iterable[str]) -> list[float]:
    nlp = pipeline_of(side)
    return [seconds_for(nlp, sentence) for sentence in sentences]


def time_lone_caller(side: Side, sentences: Sequence[str]) -> tuple[list[float], list[float]]:
    """The times of direct calls, and of calls through a batcher. They take turns of up to 50 sentences."""
    nlp, turn = pipeline_of(side), min(50, len(sentences) // 2)
    direct: list[float] = []
    batched: list[float] = []
    with ops_plugin.Batcher(nlp) as batcher:
        for number, start in enumerate(range(0, len(sentences), turn)):
            call, times = (batcher, batched) if number % 2 else (nlp, direct)
            times += [seconds_for(call, sentence) for sentence in sentences[start : start + turn]]
    return direct, batched


def time_threads(side: Side, warming: Sequence[str], sentences: Sequence[str]) -> float:
    """Seconds a request, while each thread sends its next sentence as soon as it has the last one's doc."""
    with ops_plugin.Batcher(pipeline_of(side)) as batcher, ThreadPoolExecutor(N_THREADS) as threads:
        for texts in warming, sentences:
            remaining, all_ready = iter(texts), threading.Barrier(N_THREADS + 1)
            callers = [threads.submit(_call_in_turn, batcher, remaining, all_ready) for _ in range(N_THREADS)]
            start = time.perf_counter()
            all_ready.wait()
            for caller in callers:
                caller.result()
            seconds = time.perf_counter() - start
    return seconds / len(sentences)


def _call_in_turn(call: Callable[[str], object], texts: Iterable[str], all_ready: threading.Barrier) -> None:
    all_ready.wait()
    for text in texts:
        call(text)
