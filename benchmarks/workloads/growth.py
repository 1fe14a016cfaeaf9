"""The plugin against itself: how its time and memory grow with the input."""

import tracemalloc
from collections.abc import Callable
from functools import cache, partial
from statistics import median

import spacy
from spacy.tokens import Doc

from .. import card
from ..data import ENGLISH
from ..workload import Call, Context, Figures, Timed, Workload
from .annotating import DRY_RUN_WORDS, drain, loading
from .own_models import examples_of
from .patterns import add_ruler, entity_patterns
from .pipelines import treebank_texts
from .steps import Trainee

N_ROUNDS = 3

# Takes how many times as large the input is. It prepares a call off the clock, and returns it.
Prepare = Callable[[int], Call]


def _peaks(context: Context, call: Call) -> Figures:
    tracemalloc.start()
    try:
        if context.on_card:
            peaks = {"GPU": card.pool_figures(context, call)["GPU MiB"]}
        else:
            peaks = {}
            call()
        return peaks | {"host": tracemalloc.get_traced_memory()[1]}
    finally:
        tracemalloc.stop()


def growth(name: str, make: Callable[[Context], Prepare], **options: object) -> Workload:
    def build(context: Context) -> Timed:
        prepare, factors = make(context), (1, context.sized(10))
        for factor in factors if context.on_card else ():
            prepare(factor)()
        less, more = (_peaks(context, prepare(factor)) for factor in factors)
        memory = {f"times the {place} memory": more[place] / less[place] for place in less if less[place]}

        def figures(seconds: list[float]) -> Figures:
            return {"times the time": median(seconds[1::2]) / median(seconds[::2])} | memory

        return Timed([prepare(factor) for factor in factors * context.sized(N_ROUNDS, 1)], figures=figures)

    return Workload(f"growth/{name}", "", build, sides=("ours",), **options)


def whole_pipeline(context: Context) -> Prepare:
    """From strings to docs, on new text."""

    def prepare(factor: int) -> Call:
        texts = context.data.texts(factor * context.sized(40_000, DRY_RUN_WORDS))
        nlp = context.side.accelerate(loading(ENGLISH)(context))
        return lambda: drain(nlp.pipe(texts))

    return prepare


def models(grows_length: bool, context: Context) -> Prepare:
    """The components that have a model, on one batch of tokenized docs."""
    nlp, usual = context.side.accelerate(loading(ENGLISH)(context)), treebank_texts("train", context)[:256]

    def run(docs: list[Doc]) -> None:
        for _, component in nlp.pipeline:
            if getattr(component, "model", None):
                drain(component.pipe(docs, batch_size=len(docs)))

    def prepare(factor: int) -> Call:
        texts = [" ".join([text] * factor) for text in usual] if grows_length else usual * factor
        return partial(run, list(map(nlp.make_doc, texts)))

    return prepare


def training(component: str, grows_length: bool, context: Context) -> Prepare:
    trainee = Trainee(component, context)
    usual = trainee.warming[0]

    def prepare(factor: int) -> Call:
        docs = [Doc.from_docs([example.reference] * factor, exclude=["spans"]) for example in usual]
        return partial(trainee.train, [examples_of(trainee.nlp, docs) if grows_length else usual * factor])

    # Each size keeps its examples, since aligning new ones is a cost of the first epoch only.
    return cache(prepare)


def rules(grows_text: bool, context: Context) -> Prepare:
    """The tokenizer, a sentencizer and an entity ruler."""
    n_words, n_patterns = context.sized(70_000, DRY_RUN_WORDS), context.sized(100)

    def prepare(factor: int) -> Call:
        texts = context.data.texts(n_words * (factor if grows_text else 1))
        count = n_patterns * (1 if grows_text else factor)
        nlp = spacy.blank("en")
        nlp.add_pipe("sentencizer")
        add_ruler(nlp, entity_patterns(context.data.texts(10 * n_words), 50 * count, count))
        context.side.accelerate(nlp)
        return lambda: drain(nlp.pipe(texts, batch_size=256))

    return prepare


WORKLOADS = [
    growth("annotating, ten times the text", whole_pipeline, groups=("headline",)),
    growth("annotating, ten times the batch", partial(models, False)),
    growth("annotating, ten times the text length", partial(models, True)),
    growth("rules, ten times the text", partial(rules, True), needs_card=False),
    growth(
        "rules, ten times the patterns",
        partial(rules, False),
        needs_card=False,
        groups=("headline",),
        process="own",
    ),
    *(
        growth(f"training {component}, ten times the {what}", partial(training, component, what != "batch"))
        for component in ("parser", "ner")
        for what in ("batch", "doc length")
    ),
]
