"""Timing a pipeline from strings to docs, on new text and then on text that it has seen."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import spacy
from spacy.language import Language
from spacy.tokens import Doc

from ops_plugin.cli.passes import first_characters

from .. import card, checks
from ..data import ENGLISH
from ..workload import MICRO, Context, Figures, Timed

PER_WORD, SEEN = "µs a word", "µs a word, seen"
LARGER_CACHE = 150_000
# With spaCy's default of 256, each core would get too few batches for them all to end together.
BATCH_FOR_A_CORE = 64
# About 20,000 words are annotated again after the timing, to be compared.
CHECKED_CHARACTERS = 100_000
DRY_RUN_WORDS = 50

Load = Callable[[Context], Language]


def drain(docs: Iterable[Doc]) -> None:
    deque(docs, maxlen=0)


def loading(name: str, **options: object) -> Load:
    return lambda context: spacy.load(context.data.pipeline(name), **options)


def pipe(nlp: Language, texts: list[str]) -> Iterable[Doc]:
    return nlp.pipe(texts)


def _on_all_cores(nlp: Language, texts: list[str]) -> Iterable[Doc]:
    return nlp.pipe(texts, n_process=min(os.cpu_count() or 1, len(texts)), batch_size=BATCH_FOR_A_CORE)


def _only_tokenizing(nlp: Language, texts: list[str]) -> Iterable[Doc]:
    return map(nlp.make_doc, texts)


def _annotations(nlp: Language, docs: Iterable[Doc]) -> object:
    return checks.annotations(docs)


@dataclass(frozen=True)
class Annotating:
    """Builds a workload. The pipeline is freshly loaded, so the filling of every cache is on the clock."""

    n_words: int
    # Stock is timed on this many of the last words.
    stock_words: int
    load: Load = loading(ENGLISH)
    run: Callable[[Language, list[str]], Iterable[Doc]] = pipe
    language: str = "en"
    # Makes other texts out of the paragraphs.
    reshape: Callable[[list[str]], list[str]] = list
    # Takes the place of the paragraphs.
    read: Callable[[Context], list[str]] | None = None
    # The second pass takes up to this many of the words that were timed, and stock about half of its own.
    seen_words: int = 160_000
    precision: str = "float32"
    answer: Callable[[Language, Iterable[Doc]], object] = _annotations

    def __call__(self, context: Context) -> Timed:
        n_words = context.sized(self.n_words, DRY_RUN_WORDS)
        texts = self.read(context) if self.read else self.reshape(context.data.texts(n_words, self.language))
        run = {"cores": _on_all_cores, "tokenizer": _only_tokenizing}.get(context.side.name, self.run)
        is_stock = context.side.backend == "cupy"
        if context.is_profiled:
            return self._for_profiling(context, texts)
        if is_stock and self.stock_words < self.n_words:
            peak, nlp = card.Peak(context), self._load(context)
            peak.forget()
            new = self._read_up_to_the_end(nlp, texts)
        else:
            if context.on_card and not context.is_warm:
                self._compile_kernels(context, texts)
            peak, nlp, new = card.Peak(context), self._load(context), texts
            peak.forget()
        n_seen = len(new) * self.seen_words // self.n_words
        if is_stock:
            # On a batch of another size, stock can spend seconds that no later batch needs.
            n_seen = nlp.batch_size * max(1, len(new) // 2 // nlp.batch_size)
        # Each call on all the cores starts new processes, which have seen nothing.
        passes = [new, new[: max(1, n_seen)]] if self.seen_words and run is not _on_all_cores else [new]
        counts: list[int] = []

        def figures(seconds: list[float]) -> Figures:
            rates = [MICRO * each / count for each, count in zip(seconds, counts, strict=True)]
            return dict(zip((PER_WORD, SEEN), rates, strict=False)) | peak.figures()

        checked = first_characters(texts, min(CHECKED_CHARACTERS, 2 * self.stock_words))
        return Timed(
            [lambda part=part: counts.append(sum(map(len, run(nlp, part)))) for part in passes],
            answer=lambda: self.answer(nlp, run(nlp, checked)),
            figures=figures,
        )

    def _load(self, context: Context) -> Language:
        nlp = self.load(context)
        if context.side.name == "cached":
            nlp.tokenizer.max_cache_size = LARGER_CACHE
        return context.side.accelerate(nlp, self.precision)

    def _compile_kernels(self, context: Context, texts: list[str]) -> None:
        """A copy of the pipeline does this, so that the timed one learns nothing from it."""
        nlp = self._load(context)
        drain(self.run(nlp, texts[: max(nlp.batch_size, len(texts) // 10)]))
        if len(texts) > nlp.batch_size:
            drain(self.run(nlp, texts[len(texts) - len(texts) % nlp.batch_size :]))

    def _read_up_to_the_end(self, nlp: Language, texts: list[str]) -> list[str]:
        """Leaves stock as it would be near the end of the texts, and returns the rest of them.

        Stock speeds up as its vocabulary fills, so timing it on the first texts would flatter the plugin.
        """
        n_timed = max(1, len(texts) * self.stock_words // self.n_words)
        if n_timed > nlp.batch_size:
            n_timed = round(n_timed / nlp.batch_size) * nlp.batch_size
        earlier = texts[:-n_timed]
        with nlp.select_pipes(enable=[]):
            drain(self.run(nlp, earlier))
        # This compiles the kernels, grows the memory pool, and caches the common lemmas.
        drain(self.run(nlp, earlier[-min(n_timed, max(nlp.batch_size, n_timed // 2)) :]))
        return texts[-n_timed:]

    def _for_profiling(self, context: Context, texts: list[str]) -> Timed:
        """The card's work does not depend on whether a word is new, so a few batches are enough."""
        nlp = self._load(context)
        part = texts[: max(nlp.batch_size, len(texts) // 10)]
        n_words = sum(map(len, self.run(nlp, part)))
        return Timed([lambda: drain(self.run(nlp, part))], MICRO / n_words)
