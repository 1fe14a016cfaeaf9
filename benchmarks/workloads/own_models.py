"""The pipelines that people make themselves: trained from `spacy init config`, or with an entity linker."""

import random
import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import cycle, islice
from typing import Any

import numpy
import spacy
from spacy.cli.init_config import init_config
from spacy.kb import InMemoryLookupKB
from spacy.language import Language
from spacy.pipeline.textcat import DEFAULT_SINGLE_TEXTCAT_MODEL
from spacy.tokens import Doc
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from spacy.vectors import Vectors
from spacy.vocab import Vocab
from thinc.api import Config, fix_random_seed, get_current_ops, use_ops

import ops_plugin

from ..data import ENGLISH
from ..workload import Context
from .annotating import DRY_RUN_WORDS, loading

N_STEPS, BATCH_WORDS, DROPOUT = 400, 1000, 0.1
N_TRAINING_DOCS = 500
# These are the settings of spaCy's own medium pipelines that have floret vectors.
VECTOR_WIDTH, FLORET_ROWS = 300, 50_000
FLORET = {"mode": "floret", "minn": 4, "maxn": 5, "hash_count": 2, "bow": "<", "eow": ">"}
# The treebank has about this many entities for each word.
SPANS_A_WORD = 0.06
ENTITY_VECTOR_WIDTH, PRIORS = 64, (0.5, 0.4)


def config_for(
    components: Sequence[str], dry_run: bool, optimize: str = "efficiency", **options: bool
) -> Config:
    """What `spacy init config` writes. It also knows "wide_tagger" and "textcat_ensemble"."""
    names = [name.removeprefix("wide_").removesuffix("_ensemble") for name in components]
    config = init_config(lang="en", pipeline=names, optimize=optimize, silent=True, **options)
    config["paths"]["vectors"], models = None, config["components"]
    encoder = models["tok2vec"]["model"] if "tok2vec" in models else None
    if "wide_tagger" in components:
        encoder["encode"].update(width=256, depth=8)
    if "textcat_ensemble" in components:
        models["textcat"]["model"] = dict(Config(DEFAULT_SINGLE_TEXTCAT_MODEL).copy())
        encoder = models["textcat"]["model"]["tok2vec"]
        encoder["encode"].update(width=96, depth=4)
        encoder["embed"]["width"] = 96
    if dry_run and "parser" in models:
        models["parser"]["min_action_freq"] = 1
    if dry_run and encoder:
        encoder["encode"].update(width=32, depth=1)
        encoder["embed"].update(width=32, rows=[100] * len(encoder["embed"]["rows"]))
    return config


def examples_of(nlp: Language, docs: Iterable[Doc]) -> list[Example]:
    return [Example(nlp.make_doc(doc.text), doc) for doc in docs]


def trained(components: list[str], context: Context, vectors: str = "") -> Language:
    """Training is brief, but enough for the pipeline to find a usual number of annotations."""
    config = config_for(components, context.dry_run, "accuracy" if vectors else "efficiency")
    # The emulator would take long over this.
    with use_ops("cpu") if context.dry_run else nullcontext():
        fix_random_seed(0)
        nlp = spacy.util.load_model_from_config(config, auto_fill=True)
        if vectors:
            nlp.vocab.vectors = _random_vectors(context, nlp.vocab, vectors)
            nlp.vocab.vectors.to_ops(get_current_ops())
        docs = list(context.data.docs("train", nlp.vocab))
        random.Random(0).shuffle(docs)
        examples = examples_of(nlp, docs[: context.sized(N_TRAINING_DOCS, 8)])
        if not context.dry_run:
            context.side.accelerate(nlp)
        optimizer = nlp.initialize(lambda: examples)
        optimizer.learn_rate *= context.sized(1, 10)
        batches = minibatch_by_words(examples, BATCH_WORDS, tolerance=0.2)
        for batch in islice(cycle(batches), context.sized(N_STEPS, 20)):
            nlp.update(batch, drop=DROPOUT, sgd=optimizer)
        ops_plugin.restore(nlp)
        if "spancat" in components:
            _lower_threshold(nlp, context.data.texts(context.sized(5000, DRY_RUN_WORDS)))
    return nlp


def _random_vectors(context: Context, vocab: Vocab, mode: str) -> Vectors:
    def table(n_rows: int) -> numpy.ndarray:
        return numpy.random.default_rng(0).standard_normal(
            (n_rows, context.sized(VECTOR_WIDTH, 8)), "float32"
        )

    if mode == "floret":
        return Vectors(strings=vocab.strings, data=table(context.sized(FLORET_ROWS, 50)), **FLORET)
    words = sorted(set(re.findall(r"\w+|\S", " ".join(context.data.texts()))))
    return Vectors(strings=vocab.strings, data=table(len(words)), keys=list(map(vocab.strings.add, words)))


def _lower_threshold(nlp: Language, texts: list[str]) -> None:
    """After so few steps, hardly any span would pass the usual threshold."""
    spancat: Any = nlp.get_pipe("spancat")
    docs = list(nlp.pipe(texts, disable=["spancat"]))
    scores = numpy.sort(spancat.model.ops.to_numpy(spancat.predict(docs)[1]), axis=None)
    n_spans = int(SPANS_A_WORD * sum(map(len, docs)))
    spancat.cfg["threshold"] = float(scores[-n_spans - 1 : len(scores) - n_spans + 1].mean())


def with_an_entity_linker(n_words: int, context: Context) -> Language:
    """spaCy's default linker with random weights, and two candidates for each name in the first words."""
    finder, nlp = context.side.accelerate(loading(ENGLISH)(context)), loading(ENGLISH)(context)
    docs = finder.pipe(context.data.texts(context.sized(n_words, DRY_RUN_WORDS)))
    names = sorted({entity.text for doc in docs for entity in doc.ents})
    generator = numpy.random.default_rng(0)

    def knowledge_base(vocab: Vocab) -> InMemoryLookupKB:
        base = InMemoryLookupKB(vocab, ENTITY_VECTOR_WIDTH)
        for number, name in enumerate(names):
            candidates = [f"Q{number}-{place}" for place in range(len(PRIORS))]
            for candidate in candidates:
                base.add_entity(candidate, 1, generator.standard_normal(ENTITY_VECTOR_WIDTH).tolist())
            base.add_alias(name, candidates, PRIORS)
        return base

    fix_random_seed(0)
    linker: Any = nlp.add_pipe("entity_linker")
    linker.set_kb(knowledge_base)
    linker.initialize(lambda: examples_of(nlp, [nlp.make_doc("A text")]), nlp=nlp)
    return nlp
