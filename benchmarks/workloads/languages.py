"""What can be timed in other languages with no card. These are CPU times, so other programs count less."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

import spacy
from spacy.tokens import Doc, DocBin
from thinc.api import use_ops

from .. import checks
from ..data import OTHER_LANGUAGES, RUSSIAN
from ..playback import keeping_downloads, playing_back
from ..workload import MICRO, Context, Figures, Timed, Workload
from .annotating import DRY_RUN_WORDS, PER_WORD, SEEN, drain, loading

# The emulator takes about 20 seconds for so many.
N_WORDS = 40_000
N_CHECKED_DOCS = 150


def cpu_time_a_word(work: Callable[[], Iterable[Doc]]) -> float:
    start = time.process_time()
    n_words = sum(map(len, work()))
    return MICRO * (time.process_time() - start) / n_words


def hosts_share(pipeline: str, context: Context) -> Timed:
    texts = context.data.texts(context.sized(N_WORDS, DRY_RUN_WORDS), pipeline.partition("_")[0])
    nlp = context.side.accelerate(loading(pipeline)(context))

    def answer() -> object:
        return checks.annotations(islice(nlp.pipe(texts), N_CHECKED_DOCS))

    if not context.side.is_plugin:
        return Timed(answer=answer)
    with keeping_downloads() as downloads:
        drain(context.side.accelerate(loading(pipeline)(context)).pipe(texts))
    tokenizer = loading(pipeline, exclude=nlp.component_names)(context).tokenizer

    @playing_back(downloads)
    def figures(_: list[float]) -> Figures:
        passes = {name: cpu_time_a_word(lambda: nlp.pipe(texts)) for name in (PER_WORD, SEEN)}
        alone = {
            f"{name}, spaCy's tokenizer alone": cpu_time_a_word(lambda: map(tokenizer, texts))
            for name in passes
        }
        return passes | alone

    return Timed(answer=playing_back(downloads)(answer), figures=figures)


def russian_lemmatizer(context: Context) -> Timed:
    texts = context.data.texts(context.sized(N_WORDS, DRY_RUN_WORDS), "ru")
    with use_ops("cpu"):
        tagged = DocBin(docs=loading(RUSSIAN, exclude=["parser", "lemmatizer", "ner"])(context).pipe(texts))
        nlp = spacy.blank("ru")
        nlp.add_pipe("lemmatizer")
    context.side.accelerate(nlp)
    passes = {name: list(tagged.get_docs(nlp.vocab)) for name in (PER_WORD, SEEN)}
    return Timed(
        answer=lambda: checks.annotations(passes[PER_WORD] + passes[SEEN]),
        figures=lambda _: {name: cpu_time_a_word(partial(nlp.pipe, docs)) for name, docs in passes.items()},
    )


def on_the_cpu(name: str, build: Callable[[Context], Timed]) -> Workload:
    return Workload(name, "", build, checks.same_annotations, ("ours", "cpu"), needs_card=False)


WORKLOADS = [
    *(on_the_cpu(f"host/{name}", partial(hosts_share, name)) for name in OTHER_LANGUAGES),
    on_the_cpu("lemmatizers/Russian", russian_lemmatizer),
]
