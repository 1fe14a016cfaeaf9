"""Many requests from threads and tasks at once, with bad texts, timeouts and cancellations among them."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spacy.language import Language
from spacy.tokens import Doc

import ops_plugin

from ...data import ENGLISH
from ...workload import Context, Figures
from ..annotating import loading

N_THREADS, N_TASKS = 16, 112
N_SAMPLES = 100
# Memory has levelled off if its peak in the second half is at most this far above that in the first.
MOST_GROWTH_MIB = 32
MAX_CHARS = 50_000
# Of each thousand requests, one is of each bad kind, and ten are given up by their callers.
CYCLE, GIVING_UP = 1000, 100
RAISES, UNENCODABLE, TOO_LONG = 3, 5, 7
POISON = "poison"


class Poisoned(Exception):
    """Carries the text that caused it."""


@Language.component("soak_poison")
def raise_on_poison(doc: Doc) -> Doc:
    if doc[0].text == POISON:
        raise Poisoned(doc.text)
    return doc


def describe(doc: Doc) -> tuple[str, bool]:
    return doc.text, doc[-1].tag != 0


class Soak:
    def __init__(self, context: Context, sentences: Sequence[str], n_requests: int) -> None:
        self._context, self._n_requests = context, n_requests
        self._openings = [" ".join(sentence.split()[:6]) for sentence in sentences]
        self._verdicts = ["lost"] * n_requests
        self._host_mib: list[float] = []
        self._gpu_mib: list[float] = []
        self._nlp = context.side.accelerate(loading(ENGLISH)(context))
        self._nlp.add_pipe("soak_poison")
        for _ in self._nlp.pipe(self._openings, batch_size=64):
            pass
        self._batcher = ops_plugin.Batcher(self._nlp, max_chars=MAX_CHARS, memory_zone=True)

    def _text(self, number: int) -> str:
        """Two words are new each time, so the tokenizer's cache has reached its limit before half-way."""
        new_word = str(number).translate(str.maketrans("0123456789", "bcdfghjklm"))
        text = f"{self._openings[number % len(self._openings)]} qa{new_word} qe{new_word}"
        kind = number % CYCLE
        if kind == TOO_LONG:
            return text.ljust(MAX_CHARS + 1)
        return f"{POISON} {text}" if kind == RAISES else f"{text}\ud800" if kind == UNENCODABLE else text

    def _judge(self, number: int, text: str, outcome: object) -> None:
        kind = number % CYCLE
        if number % GIVING_UP == 0 and isinstance(outcome, TimeoutError | asyncio.CancelledError):
            verdict = "given up"
        elif kind == RAISES:
            verdict = "bad" if isinstance(outcome, Poisoned) and outcome.args == (text,) else "wrong"
        elif kind in (UNENCODABLE, TOO_LONG):
            error = UnicodeEncodeError if kind == UNENCODABLE else ops_plugin.TextTooLongError
            verdict = "bad" if isinstance(outcome, error) else "wrong"
        else:
            verdict = "answered" if outcome == (text, True) else "wrong"
        if verdict == "wrong" and "wrong" not in self._verdicts:
            print(f"Request {number}, {text[:100]!r}, got {outcome!r}", flush=True)
        self._verdicts[number] = verdict
        if number % max(self._n_requests // N_SAMPLES, 1) == 0:
            self._sample_memory()

    def _sample_memory(self) -> None:
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        self._host_mib.append(resident_pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
        self._gpu_mib.append(_gpu_mib() if self._context.on_card else 0)

    def _call_from_thread(self, numbers: Iterator[int]) -> None:
        for number in numbers:
            text, timeout = self._text(number), 0.001 if number % GIVING_UP == 0 else None
            try:
                self._judge(number, text, self._batcher(text, describe, timeout=timeout))
            except Exception as error:
                self._judge(number, text, error)

    async def _call_from_task(self, numbers: Iterator[int]) -> None:
        for number in numbers:
            text = self._text(number)
            call = self._batcher.call_async(text, describe)
            if number % GIVING_UP == 0:
                call = asyncio.ensure_future(call)
                # Some are cancelled while they wait, and some while they run.
                asyncio.get_running_loop().call_later(number // GIVING_UP % 20 / 1000, call.cancel)
            try:
                self._judge(number, text, await call)
            except (Exception, asyncio.CancelledError) as error:
                self._judge(number, text, error)

    async def _call_from_tasks(self, numbers: Iterator[int]) -> None:
        await asyncio.gather(*(self._call_from_task(numbers) for _ in range(N_TASKS)))

    def run(self) -> Figures:
        numbers = iter(range(self._n_requests))
        with self._batcher, ThreadPoolExecutor(N_THREADS) as threads:
            callers = [threads.submit(self._call_from_thread, numbers) for _ in range(N_THREADS)]
            asyncio.run(self._call_from_tasks(numbers))
            for caller in callers:
                caller.result()
        counts = Counter(self._verdicts)
        figures: Figures = {key: counts[key] for key in ("answered", "bad", "given up", "wrong", "lost")}
        growths = []
        for place, samples in (("host", self._host_mib), ("GPU", self._gpu_mib)):
            first, second = _peaks(samples)
            figures |= {f"{place} MiB, first half": first, f"{place} MiB, second half": second}
            growths.append(second - first)
        if (
            counts["wrong"]
            or counts["lost"]
            or (max(growths) > MOST_GROWTH_MIB and not self._context.dry_run)
        ):
            raise RuntimeError(f"a request was wrong or lost, or memory went on growing: {figures}")
        return figures


def _gpu_mib() -> float:
    """All that is in use on the card, since CUDA graphs hold memory outside CuPy's pool."""
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return (total - free) / 2**20


def _peaks(samples: Sequence[float]) -> list[int]:
    """The peak of each half. The first tenth is left out, while other processes may still be ending."""
    tenth, half = len(samples) // 10, len(samples) // 2
    return [round(max(samples[tenth:half])), round(max(samples[half:]))]
