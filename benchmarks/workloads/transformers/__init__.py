"""Transformer pipelines. Their packages are imported only when one of these workloads is built."""

import hashlib
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from unittest import mock

import numpy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import load_model_from_config
from thinc.api import fix_random_seed, use_ops

from ... import card, checks
from ...workload import MILLI, Context, Timed, Workload
from ..annotating import PER_WORD, Annotating, drain, loading
from .narrow_products import SumInFloat32

# Float32 sums that differ only in their order stay well within the first, through twelve layers.
MOST_ERROR = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 5e-2}
# These are the least shares of each kind of annotation that must stay as they are.
LEAST_AGREEMENT = {"float32": checks.LEAST_AGREEMENT, "float16": 0.995, "bfloat16": 0.99}
PUBLISHED_MODELS = (
    "FacebookAI/roberta-base",
    "google-bert/bert-base-cased",
    "distilbert/distilbert-base-uncased",
)
N_CHECKED_DOCS, N_WARMING_CALLS, N_CALLS = 16, 40, 250
N_WARMING_STEPS, N_STEPS, STEP_WORDS = 2, 6, 2000


def _refuse_stock_code() -> None:
    """A transformer that ran stock's code would be measured as if it were the plugin's."""
    warnings.filterwarnings("error", ".*(slower code.*transformer|transformer.*slower code)", RuntimeWarning)


def curated(context: Context) -> Language:
    from . import models

    _refuse_stock_code()
    return models.en_core_web_trf(context)


def roberta(context: Context) -> Language:
    from . import models

    _refuse_stock_code()
    return models.roberta(context)


def hidden_states(nlp: Language, docs: Iterable[Doc]) -> list[numpy.ndarray]:
    """The last layer of the first docs' `trf_data`, without the rows of padding."""
    to_host, states = nlp.get_pipe("transformer").model.ops.to_numpy, []
    for data in (doc._.trf_data for doc in islice(docs, N_CHECKED_DOCS)):
        if hasattr(data, "wordpieces"):
            is_piece = numpy.array(data.wordpieces.attention_mask.tolist(), dtype=bool)
            states.append(to_host(data.model_output.last_hidden_state)[is_piece])
        else:
            states.append(to_host(data.last_hidden_layer_state.dataXd).copy())
    return states


def sentences(context: Context) -> list[str]:
    return context.data.sentences()[: context.sized(11_520)]


def single_calls(context: Context) -> Timed:
    texts = context.data.sentences()
    drain(
        map(context.side.accelerate(curated(context), "float16"), texts[-context.sized(N_WARMING_CALLS, 1) :])
    )
    peak, nlp = card.Peak(context), context.side.accelerate(curated(context), "float16")
    peak.forget()
    texts = texts[: context.sized(N_CALLS)]
    calls = [partial(nlp, text) for text in texts]
    return Timed(calls, MILLI, lambda: hidden_states(nlp, map(nlp, texts)), lambda _: peak.figures())


class Trainee:
    """A new tagger, parser and NER on the transformer. Each step has a batch that it has not seen."""

    def __init__(self, context: Context, precision: str) -> None:
        from spacy_curated_transformers.pipeline import transformer

        from . import models

        def batches(nlp: Language) -> list[list[Example]]:
            """Each ends with the doc that brings it within a twentieth of its size."""
            n_words = context.sized(STEP_WORDS, 20)
            docs = (doc for doc in context.data.docs("train", nlp.vocab) if len(doc) <= n_words)
            found: list[list[Example]] = [[] for _ in range(context.sized(N_STEPS + N_WARMING_STEPS, 3))]
            for batch in found:
                while sum(map(len, batch)) < 0.95 * n_words:
                    batch.append(models.example_of(next(docs)))
            return found

        _refuse_stock_code()
        if not context.side.is_plugin:
            # Stock calls `float` on its loss, an array of one element, which NumPy 2.4 and CuPy 14 refuse.
            context.cleanup.enter_context(
                mock.patch.object(transformer, "float", lambda x: x.item(), create=True)
            )
        # It takes its labels from copies of the batches, so that the timed examples are new objects.
        self.nlp = models.trainable(context, precision, lambda nlp: [*chain.from_iterable(batches(nlp))])
        self.losses: dict[str, float] = {}
        options = {"drop": self.nlp.config["training"]["dropout"], "sgd": self.nlp.create_optimizer()}
        self.steps = [
            partial(self.nlp.update, batch, losses=self.losses, **options) for batch in batches(self.nlp)
        ]

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(each.model.to_bytes() for _, each in self.nlp.pipeline)).digest()


def training_step(context: Context) -> Timed:
    if context.on_card:
        drain(step() for step in Trainee(context, "bfloat16").steps[-N_WARMING_STEPS:])
    peak, trainee = card.Peak(context), Trainee(context, "bfloat16")
    peak.forget()
    steps = trainee.steps[:-N_WARMING_STEPS]
    return Timed(steps, MILLI, lambda: float(trainee.losses["tagger"]), lambda _: peak.figures())


def repeating(precision: str, context: Context) -> Timed:
    digests = []
    for _ in range(2):
        trainee = Trainee(context, precision)
        before = trainee.digest()
        fix_random_seed(0)
        for step in trainee.steps[:3]:
            step()
        digests.append(trainee.digest())
    if before == digests[-1]:
        raise RuntimeError("training left the weights as they were")
    return Timed(figures=lambda _: checks.require_same_bytes(*digests))


def closeness(precision: str, context: Context) -> Timed:
    nlp, texts = context.side.accelerate(curated(context), precision), context.data.texts()
    return Timed(answer=lambda: hidden_states(nlp, nlp.pipe(texts[: context.sized(N_CHECKED_DOCS)])))


def real_weights(precision: str, context: Context) -> Timed:
    """Stock's heads annotate from each side's `trf_data`, since the plugin's are too slow on the emulator."""
    load = curated if context.dry_run else loading("en_core_web_trf")
    encoder, texts = (
        context.side.accelerate(load(context), precision),
        context.data.texts(context.sized(25_000)),
    )
    with encoder.select_pipes(enable="transformer"), SumInFloat32():
        docs = list(encoder.pipe(texts))
    with use_ops("cpu"):
        answer = checks.annotations(load(context).pipe(docs, disable=["transformer"]))
    return Timed(answer=lambda: answer)


def published_model(name: str, context: Context) -> Timed:
    from . import models

    if context.dry_run:
        nlp = roberta(context)
    else:
        # RoBERTa's checkpoint has no pooler, so Hugging Face draws its weights.
        fix_random_seed(0)
        nlp = load_model_from_config(models.quickstart_config(name, ["tagger"]), auto_fill=True)
        nlp.get_pipe("tagger").add_label("NN")
        nlp.initialize()
    # The first text has several spans, and the others are padded to the longest of their batch.
    texts = context.data.texts()
    sample = [" ".join(context.data.texts(context.sized(300))), texts[-1], texts[-2][:30], texts[-1][:30]]
    with context.side.accelerate(nlp).select_pipes(enable="transformer"):
        answer = hidden_states(nlp, nlp.pipe(sample))
    return Timed(answer=lambda: answer)


def _workload(
    name: str, unit: str, build: Callable[[Context], Timed], precision: str, **options: object
) -> Workload:
    # Building a PyTorch layer moves CuPy onto PyTorch's allocator, for the rest of the process's life.
    defaults = {"check": partial(checks.close_arrays, MOST_ERROR[precision]), "process": "own"}
    return Workload(name, unit, build, **defaults | options)


def _timed(
    name: str, precision: str, unit: str, build: Callable[[Context], Timed], **options: object
) -> Workload:
    if isinstance(build, Annotating):
        build = replace(build, precision=precision)
    options = {"sides": ("ours", "stock", "mixed"), "passes": 3, "busy_sides": ("ours",)} | options
    return _workload(f"transformers/{name}, {precision}", unit, build, precision, **options)


PARAGRAPHS = Annotating(760_000, 68_000, curated, seen_words=0, answer=hidden_states)
LONG_TEXT = replace(PARAGRAPHS, n_words=100_000, stock_words=100_000, reshape=lambda texts: [" ".join(texts)])
WORKLOADS = [
    _timed("paragraphs", "float16", PER_WORD, PARAGRAPHS, groups=("headline",), passes=1),
    _timed("paragraphs", "float32", PER_WORD, PARAGRAPHS),
    _timed(
        "sentences",
        "float16",
        PER_WORD,
        replace(PARAGRAPHS, n_words=240_000, stock_words=40_000, read=sentences),
    ),
    _timed("one sentence per call", "float16", "ms", single_calls),
    _timed("a training step", "bfloat16", "ms", training_step, check=checks.close_losses),
    _timed("spacy-transformers", "float16", PER_WORD, replace(PARAGRAPHS, load=roberta)),
    _timed("one long text", "float32", PER_WORD, LONG_TEXT, sides=("ours",), check=None),
    *(_workload(f"closeness/{name}", "", partial(closeness, name), name) for name in MOST_ERROR),
    *(
        _workload(f"repeating/{name}", "", partial(repeating, name), name, sides=("ours",), check=None)
        for name in ("float32", "bfloat16")
    ),
    *(
        Workload(
            f"real-weights/en_core_web_trf, {name}",
            "",
            partial(real_weights, name),
            partial(checks.same_annotations, least=least),
            needs_card=False,
        )
        for name, least in LEAST_AGREEMENT.items()
    ),
    *(
        _workload(f"real-weights/{name}", "", partial(published_model, name), "float32", needs_card=False)
        for name in PUBLISHED_MODELS
    ),
]
