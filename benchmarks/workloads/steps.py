"""Steps of `nlp.update`, and `nlp.evaluate`."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import islice
from statistics import median

import spacy
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import fix_random_seed

from .. import card, checks
from ..data import ENGLISH
from ..workload import MILLI, Context, Figures, Timed, Verdict, Workload
from .annotating import loading
from .own_models import BATCH_WORDS, DROPOUT, config_for, examples_of

COMPONENTS = "tagger", "wide_tagger", "morphologizer", "textcat_ensemble", "spancat", "ner", "parser"
N_WARMING_STEPS, EPOCH_STEPS, N_EPOCHS = 4, 12, 4
PER_STEP = "ms a step"
MOST_SCORE_DIFFERENCE = 0.001

Batches = Sequence[list[Example]]


class Trainee:
    """A fresh pipeline, with batches from all over the corpus, so that every genre is there."""

    def __init__(self, component: str, context: Context) -> None:
        fix_random_seed(0)
        config = config_for([component], context.dry_run)
        self.nlp = context.side.accelerate(spacy.util.load_model_from_config(config, auto_fill=True))
        docs = list(context.data.docs("train", self.nlp.vocab))[::5]
        random.Random(0).shuffle(docs)
        examples = examples_of(self.nlp, docs)
        self._optimizer = self.nlp.initialize(lambda: examples)
        batches = minibatch_by_words(examples, context.sized(BATCH_WORDS, 10), tolerance=0.2)
        self.warming = list(islice(batches, context.sized(N_WARMING_STEPS, 1)))
        self.epoch = list(islice(batches, context.sized(EPOCH_STEPS, 1)))
        self.loss = 0.0
        self.train(self.warming)

    def train(self, batches: Batches) -> None:
        losses: dict[str, float] = {}
        for batch in batches:
            self.nlp.update(batch, drop=DROPOUT, sgd=self._optimizer, losses=losses)
        self.loss = float(sum(losses.values()))


def steps(component: str, context: Context) -> Timed:
    if context.on_card and not context.is_warm:
        # Some later batches need kernels of their own, which must not be compiled in the first epoch.
        spare = Trainee(component, context)
        spare.train(spare.epoch)
    trainee = Trainee(component, context)
    scale, losses = MILLI / len(trainee.epoch), []

    def figures(seconds: list[float]) -> Figures:
        losses.append(trainee.loss)
        times = {PER_STEP: scale * median(seconds[1:]), f"{PER_STEP}, first epoch": scale * seconds[0]}
        return times | card.pool_figures(context, partial(trainee.train, trainee.epoch[:1]))

    return Timed(
        [partial(trainee.train, trainee.epoch)] * context.sized(N_EPOCHS), scale, losses.pop, figures
    )


def evaluation(context: Context) -> Timed:
    def prepared(part: str, n_docs: int | None) -> partial[dict[str, object]]:
        nlp = context.side.accelerate(loading(ENGLISH)(context))
        return partial(nlp.evaluate, examples_of(nlp, islice(context.data.docs(part, nlp.vocab), n_docs)))

    prepared("train", context.sized(100))()
    evaluate, scores = prepared("dev", 2 if context.dry_run else None), {}
    keys = "tag_acc", "dep_las", "ents_f"
    return Timed([lambda: scores.update(evaluate())], answer=lambda: [scores[key] or 0 for key in keys])


def same_scores(ours: list[float], stock: list[float]) -> Verdict:
    difference = max(abs(a - b) for a, b in zip(ours, stock, strict=True))
    return Verdict(difference <= MOST_SCORE_DIFFERENCE, f"scores differ by {100 * difference:.2f} points")


WORKLOADS = [
    *(
        Workload(
            f"steps/{component.replace('_', ' ')}",
            PER_STEP,
            partial(steps, component),
            checks.close_losses,
            groups=("headline",) if component == "tagger" else (),
            passes=3,
            busy_sides=("ours",),
        )
        for component in COMPONENTS
    ),
    Workload(f"steps/evaluating {ENGLISH}", "s", evaluation, same_scores),
]
