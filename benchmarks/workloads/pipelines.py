"""Whole pipelines, from strings to docs: the published ones, people's own, and the ways to call them."""

import resource
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from .. import checks
from ..data import ENGLISH, GERMAN
from ..workload import Context, Timed, Workload
from . import own_models
from .annotating import DRY_RUN_WORDS, PER_WORD, Annotating, drain, loading
from .patterns import add_ruler, entity_patterns

ALL_WORDS, SOME_WORDS = 760_000, 200_000
SHORT_TEXT_WORDS, SMALL_BATCH = 8, 16
LINKED_WORDS = 20_000


def annotating(name: str, build: Annotating, **options: object) -> Workload:
    options = {"busy_sides": ("ours",), "groups": ("range",)} | options
    return Workload(name, PER_WORD, build, checks.same_annotations, **options)


def headline(name: str, build: Annotating, **options: object) -> Workload:
    return annotating(name, build, groups=("headline",), **options)


def own(
    name: str,
    make: Callable[[Context], Language],
    n_words: int,
    stock_words: int,
    note: str = "",
    **options: object,
) -> Workload:
    def setup(context: Context) -> None:
        context.data.make_once(name, partial(make, context))

    build = Annotating(n_words, stock_words, loading(name))
    return annotating(f"pipelines/{name}{note}", build, setup=setup, **options)


def with_rules(context: Context) -> Language:
    # The patterns come from later texts, so that adding them teaches the tokenizer none of the timed ones.
    n_timed = len(context.data.texts(context.sized(ALL_WORDS, DRY_RUN_WORDS)))
    later = context.data.texts()[n_timed : 2 * n_timed]
    nlp = loading(ENGLISH)(context)
    nlp.add_pipe("sentencizer", first=True)
    add_ruler(nlp, entity_patterns(later, context.sized(5000), context.sized(100)), before="ner")
    return nlp


@Language.component("count_proper_nouns")
def count_proper_nouns(doc: Doc) -> Doc:
    doc.user_data["proper nouns"] = sum(token.tag_ == "NNP" for token in doc)
    return doc


def with_a_users_component(context: Context) -> Language:
    nlp = loading(ENGLISH)(context)
    nlp.add_pipe("count_proper_nouns", after="tagger")
    return nlp


def in_small_batches(context: Context) -> Language:
    nlp = loading(ENGLISH)(context)
    nlp.batch_size = SMALL_BATCH
    return nlp


def from_a_generator(nlp: Language, texts: list[str]) -> Iterator[Doc]:
    pairs = ((text, {"id": number}) for number, text in enumerate(texts))
    return (doc for doc, _ in nlp.pipe(pairs, as_tuples=True))


def in_memory_zones(nlp: Language, texts: list[str]) -> Iterator[Doc]:
    for batch in minibatch(texts, nlp.batch_size):
        with nlp.memory_zone():
            yield from nlp.pipe(batch)


def cut_short(texts: Iterable[str]) -> list[str]:
    return [" ".join(words) for text in texts for words in minibatch(text.split(), SHORT_TEXT_WORDS)]


def treebank_texts(part: str, context: Context) -> list[str]:
    return [doc.text for doc in context.data.docs(part)][: 2 if context.dry_run else None]


def peak_host_memory(context: Context) -> Timed:
    nlp = context.side.accelerate(loading(ENGLISH)(context))
    drain(nlp.pipe(context.data.texts(context.sized(SOME_WORDS, DRY_RUN_WORDS))))
    return Timed(figures=lambda _: {"host MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10})


def agreement_with_the_cpu(name: str, precision: str | None, least: float) -> Workload:
    """Without a precision, the plugin is activated and nothing is accelerated."""

    def build(context: Context) -> Timed:
        nlp = loading(ENGLISH)(context)
        if precision:
            context.side.accelerate(nlp, precision)
        return Timed(answer=lambda: checks.annotations(nlp.pipe(treebank_texts("dev", context))))

    check = partial(checks.same_annotations, least=least)
    return Workload(f"agreement/{name}", "", build, check, sides=("ours", "cpu"))


PARAGRAPHS = Annotating(ALL_WORDS, 68_000, seen_words=100_000)
LINKER = partial(own_models.with_an_entity_linker, LINKED_WORDS)
OWN = {"groups": ("range", "own")}
# These models are so light that the tokenizer takes most of the time.
BESIDE_THE_TOKENIZER = OWN | {"sides": ("ours", "stock", "tokenizer")}
WORKLOADS = [
    headline(
        f"pipelines/{ENGLISH}",
        Annotating(ALL_WORDS, 100_000),
        sides=("ours", "stock", "cached", "cores"),
        passes=3,
    ),
    headline("uses/with a sentencizer and 5,100 patterns", replace(PARAGRAPHS, load=with_rules)),
    headline("uses/a generator, with as_tuples", replace(PARAGRAPHS, run=from_a_generator)),
    headline("uses/a user's component after the tagger", replace(PARAGRAPHS, load=with_a_users_component)),
    headline(
        "uses/texts of eight words", Annotating(ALL_WORDS, 35_000, reshape=cut_short, seen_words=60_000)
    ),
    headline("uses/batches of 16", Annotating(SOME_WORDS, 25_000, in_small_batches, seen_words=20_000)),
    annotating(
        f"pipelines/{GERMAN}",
        Annotating(SOME_WORDS, 45_000, loading(GERMAN), language="de", seen_words=60_000),
    ),
    own(
        "textcat, bag of words",
        partial(own_models.trained, ["textcat"]),
        ALL_WORDS,
        264_000,
        **BESIDE_THE_TOKENIZER,
    ),
    own(
        "NER with static vectors",
        partial(own_models.trained, ["ner"], vectors="default"),
        ALL_WORDS,
        132_000,
        **BESIDE_THE_TOKENIZER,
    ),
    own("spancat", partial(own_models.trained, ["spancat"]), ALL_WORDS, 132_000, **BESIDE_THE_TOKENIZER),
    own(
        "morphologizer and trainable lemmatizer",
        partial(own_models.trained, ["morphologizer", "trainable_lemmatizer"]),
        ALL_WORDS,
        132_000,
        **BESIDE_THE_TOKENIZER,
    ),
    own("textcat, ensemble", partial(own_models.trained, ["textcat_ensemble"]), ALL_WORDS, 34_000),
    own(
        "NER with floret vectors", partial(own_models.trained, ["ner"], vectors="floret"), SOME_WORDS, 68_000
    ),
    own(
        "NER with static vectors",
        partial(own_models.trained, ["ner"], vectors="default"),
        SOME_WORDS,
        68_000,
        f", {SOME_WORDS:,} words",
    ),
    own(f"{ENGLISH} with an entity linker", LINKER, LINKED_WORDS, 3000, **OWN),
    annotating(
        f"pipelines/{ENGLISH}, NER alone",
        Annotating(ALL_WORDS, 100_000, loading(ENGLISH, enable="ner")),
        **BESIDE_THE_TOKENIZER,
    ),
    annotating(
        "uses/in memory zones", Annotating(SOME_WORDS, 34_000, run=in_memory_zones, seen_words=34_000)
    ),
    annotating(
        "uses/one long text",
        Annotating(50_000, 50_000, reshape=lambda texts: [" ".join(texts)], seen_words=0),
    ),
    annotating(
        "uses/web text",
        Annotating(SOME_WORDS, 68_000, read=partial(treebank_texts, "train"), seen_words=60_000),
    ),
    Workload("memory/the whole process", "host MiB", peak_host_memory, groups=("headline",), process="own"),
    agreement_with_the_cpu("activate", None, checks.LEAST_AGREEMENT),
    agreement_with_the_cpu("accelerate", "float32", checks.LEAST_AGREEMENT),
    agreement_with_the_cpu("accelerate, tf32", "tf32", 0.99),
]
