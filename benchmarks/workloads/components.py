"""Parts of a pipeline alone: the rules and each component; and worker processes."""

import time
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import partial
from itertools import islice
from typing import NamedTuple

import spacy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from thinc.api import use_ops

from .. import card, checks
from ..data import ENGLISH
from ..workload import MICRO, MILLI, Context, Figures, Timed, Workload
from .annotating import DRY_RUN_WORDS, PER_WORD, drain, loading
from .patterns import add_ruler, entity_patterns
from .pipelines import SOME_WORDS
from .random_models import character_tagger_pipeline, span_finder_pipeline

RULES = ["attribute_ruler", "lemmatizer"]
N_CHECKED_DOCS = 150
# With the default of 256, each of eight workers would get too few batches to reach a steady rate.
WORKERS_BATCH = 64
# The parent hands out this many batches for each worker at once, so they may be done before the first doc.
EARLY_BATCHES = 2
WATCHED_WORDS = "government", "parliament"


def rules(pipeline: str, context: Context) -> Timed:
    """The attribute ruler, the lemmatizer and an entity ruler, on docs that are already tagged and parsed."""
    texts = context.data.texts(context.sized(125_000, DRY_RUN_WORDS), pipeline.partition("_")[0])
    with use_ops("cpu"):
        source = loading(pipeline, exclude=["ner", *RULES])(context)
        nlp = loading(pipeline, exclude=["ner", *source.component_names])(context)
        add_ruler(nlp, entity_patterns(texts, 20, 5))
        docs = list(DocBin(docs=source.pipe(texts)).get_docs(context.side.accelerate(nlp).vocab))
    scale = MICRO / sum(map(len, docs))
    return Timed([lambda: drain(nlp.pipe(docs))], scale, lambda: checks.annotations(docs[:N_CHECKED_DOCS]))


def each_component(context: Context) -> Timed:
    """One component after another runs its own `pipe`, so they share no batches."""
    texts = context.data.texts(context.sized(SOME_WORDS, DRY_RUN_WORDS))
    copy, nlp = (context.side.accelerate(loading(ENGLISH)(context)) for _ in range(2))

    def calls(nlp: Language, docs: list[Doc]) -> list[Callable[[], None]]:
        return [
            lambda each=each: drain(each.pipe(docs, batch_size=nlp.batch_size)) for _, each in nlp.pipeline
        ]

    for call in calls(copy, list(map(copy.make_doc, texts[: copy.batch_size]))):
        call()
    docs = list(map(nlp.make_doc, texts))
    scale = MICRO / sum(map(len, docs))

    def figures(seconds: list[float]) -> Figures:
        parts = {
            f"{PER_WORD}, {name}": scale * each for name, each in zip(nlp.pipe_names, seconds, strict=True)
        }
        return {PER_WORD: scale * sum(seconds), **parts}

    return Timed(calls(nlp, docs), answer=lambda: checks.annotations(docs[:N_CHECKED_DOCS]), figures=figures)


def random_model(make: Callable[[list[Doc]], Language], is_labelled: bool, context: Context) -> Timed:
    texts = context.data.texts(context.sized(5000, DRY_RUN_WORDS))
    docs = islice(context.data.docs("dev"), 200) if is_labelled else spacy.blank("en").pipe(texts)
    nlp = context.side.accelerate(make(list(docs)))
    answer = checks.annotations(nlp.pipe(texts))
    return Timed([lambda: drain(nlp.pipe(texts))] * context.sized(5, 1), MILLI, lambda: answer)


@Language.component("find_misspellings")
def find_misspellings(doc: Doc) -> Doc:
    """Stands for a user's own component, which works token by token in Python."""
    doc.user_data["misspelt"] = [
        token.i
        for token in doc
        if any(0.8 < SequenceMatcher(None, token.lower_, word).ratio() < 1 for word in WATCHED_WORDS)
    ]
    return doc


class Timing(NamedTuple):
    """A whole call takes `overhead + per_word * words` seconds."""

    per_word: float
    overhead: float


def time_pass(docs: Iterator[Doc], n_early: int = 0) -> Timing:
    """The rate is that of the docs after the first `n_early`. All other time is overhead."""
    start = time.perf_counter()
    early_words = sum(map(len, islice(docs, n_early)))
    steady_from = steady_until = time.perf_counter()
    steady_words = 0
    for doc in docs:
        steady_words += len(doc)
        steady_until = time.perf_counter()
    per_word = (steady_until - steady_from) / steady_words
    return Timing(per_word, time.perf_counter() - start - per_word * (early_words + steady_words))


def workers(is_slow: bool, n_process: int, context: Context) -> Timed:
    def load() -> Language:
        nlp = loading(ENGLISH)(context)
        if is_slow:
            nlp.add_pipe("find_misspellings")
        return context.side.accelerate(nlp)

    texts = context.data.texts()[: context.sized(3072 if is_slow else 5760, 4)]
    copy, alone, spread = load(), load(), load()
    # The workers find these kernels in the cache on disk.
    for size in (WORKERS_BATCH, copy.batch_size):
        drain(copy.pipe(texts[:size], batch_size=size))
    card.wait(context)

    def figures(_: list[float]) -> Figures:
        one = time_pass(alone.pipe(texts))
        # Starting even one worker would be most of the time of a dry run.
        docs = spread.pipe(texts, n_process=context.sized(n_process, 1), batch_size=WORKERS_BATCH)
        many = time_pass(docs, context.sized(EARLY_BATCHES * n_process * WORKERS_BATCH))
        found = {PER_WORD: MICRO * many.per_word, "times one process": one.per_word / many.per_word}
        found["s to start"], saved = many.overhead, MICRO * (one.per_word - many.per_word)
        return found | ({"pays from million words": many.overhead / saved} if saved > 0 else {})

    return Timed(figures=figures)


WORKLOADS = [
    *(
        Workload(
            f"rules/{name}",
            PER_WORD,
            partial(rules, name),
            checks.same_annotations,
            passes=3,
            needs_card=False,
        )
        for name in (ENGLISH, "es_core_news_md")
    ),
    Workload(f"components/{ENGLISH}", PER_WORD, each_component, checks.same_annotations, passes=3),
    Workload(
        "components/span_finder",
        "ms",
        partial(random_model, span_finder_pipeline, False),
        checks.same_annotations,
    ),
    Workload(
        "components/a tagger on CharacterEmbed",
        "ms",
        partial(random_model, character_tagger_pipeline, True),
        checks.same_annotations,
    ),
    *(
        Workload(f"workers/{name}, {n} workers", PER_WORD, partial(workers, is_slow, n), sides=("ours",))
        for name, is_slow, counts in (("plain", False, (2, 4, 8)), ("with a slow component", True, (2, 8)))
        for n in counts
    ),
]
