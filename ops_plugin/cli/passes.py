"""The ways in which `compare` runs a loaded pipeline over texts, times it, and shows its progress."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter

import numpy
from rich.console import Console
from rich.progress import Progress
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .results import ComponentTimes, Latency, Speed

# Returns once the device has finished its work.
Wait = Callable[[], None]
# Is told how many more texts are done.
Advance = Callable[[int], None]


def first_characters(texts: Iterable[str], n_characters: float) -> list[str]:
    """The start of the texts. The last one may be cut, since a single text can be a whole book."""
    taken: list[str] = []
    for text in texts:
        if len(text) > n_characters:
            if (start := text[: int(n_characters)]).strip() or not taken:
                taken.append(start)
            break
        taken.append(text)
        n_characters -= len(text)
    return taken


def time_pipe(nlp: Language, texts: list[str], wait: Wait, take: Callable[[Doc], object]) -> Speed:
    """Times `nlp.pipe` as a user calls it. The clock stops while `take` has a doc."""
    n_words, seconds_aside = 0, 0.0
    wait()
    start = perf_counter()
    for doc in nlp.pipe(texts):
        pause = perf_counter()
        n_words += len(doc)
        take(doc)
        seconds_aside += perf_counter() - pause
    wait()
    return Speed(len(texts), n_words, n_words / (perf_counter() - start - seconds_aside))


def time_components(nlp: Language, texts: list[str], wait: Wait, advance: Advance) -> ComponentTimes:
    """Gives each batch to one component at a time, so they cannot share work as they do in `nlp.pipe`."""
    n_words, tokenizer_seconds, seconds = 0, 0.0, dict.fromkeys(nlp.pipe_names, 0.0)
    for batch in minibatch(texts, nlp.batch_size):
        start = perf_counter()
        docs = [nlp.make_doc(text) for text in batch]
        tokenizer_seconds += perf_counter() - start
        for name in seconds:
            others = [other for other in seconds if other != name]
            start = perf_counter()
            docs = list(nlp.pipe(docs, disable=others))
            wait()
            seconds[name] += perf_counter() - start
        n_words += sum(map(len, docs))
        advance(len(batch))
    scale = 1e6 / n_words
    components_us = {name: scale * value for name, value in seconds.items()}
    return ComponentTimes(len(texts), n_words, scale * tokenizer_seconds, components_us)


def time_calls(nlp: Language, texts: list[str], wait: Wait, advance: Advance) -> Latency:
    n_words, milliseconds = 0, []
    for text in texts:
        start = perf_counter()
        n_words += len(nlp(text))
        wait()
        milliseconds.append(1e3 * (perf_counter() - start))
        advance(1)
    median, p95 = numpy.percentile(milliseconds, [50, 95]).tolist()
    return Latency(len(texts), n_words, median, p95)


def make_progress() -> Progress:
    stderr = Console(stderr=True)
    # Redrawing takes time from the run that is being timed, so it is rare.
    return Progress(console=stderr, transient=True, refresh_per_second=2, disable=not stderr.is_terminal)


@contextmanager
def showing(progress: Progress, description: str, total: int | None = None) -> Iterator[Advance]:
    task = progress.add_task(description, total=total)
    try:
        yield partial(progress.advance, task)
    finally:
        progress.remove_task(task)
