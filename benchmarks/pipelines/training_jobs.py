"""Training steps, their scaling and their gradients, and evaluation."""

import random
from collections.abc import Sequence
from functools import partial
from itertools import islice
from unittest import mock

import numpy
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import Ops, Optimizer

import ops_plugin

from ..corpus import read_docs, training_config
from .contest import Contest, Job, Turn, row

BATCH_WORDS, DROPOUT, EPOCH_STEPS, WARMING_STEPS = 1000, 0.1, 12, 4
STEP_BARS = {
    "tagger": 6,
    "wide_tagger": 6,
    "morphologizer": 3,
    "textcat": 2.5,
    "spancat": 5,
    "ner": 12,
    "parser": 12,
}
TRANSITION_BASED = "ner", "parser"
# Of the largest value in the same array. Stock's own float32 sums over a batch are no closer to the truth.
MOST_GRADIENT_ERROR = 1e-4

Batches = Sequence[list[Example]]


def _examples(nlp: Language, docs: Sequence[Doc]) -> list[Example]:
    return [Example(nlp.make_doc(doc.text), doc) for doc in docs]


class _Trainee:
    """A fresh pipeline on one side, with batches from all over the corpus, so that every genre is there."""

    def __init__(self, contest: Contest, component: str, side: str) -> None:
        with contest.on(side):
            self.nlp = spacy.util.load_model_from_config(training_config(component), auto_fill=True)
            docs = list(read_docs(contest.corpus / "train.spacy", self.nlp.vocab))[:: contest.sized(5, 200)]
            random.Random(0).shuffle(docs)
            self.examples = _examples(self.nlp, docs)
            self._optimizer: Optimizer = self.nlp.initialize(lambda: self.examples)
            if side == "ours":
                ops_plugin.accelerate(self.nlp)
        batches = minibatch_by_words(self.examples, contest.sized(BATCH_WORDS), tolerance=0.2)
        self.warming = list(islice(batches, contest.sized(WARMING_STEPS, 1)))
        self.epoch = list(islice(batches, contest.sized(EPOCH_STEPS, 1)))

    def turn(self, batches: Batches) -> Turn:
        def train() -> None:
            for batch in batches:
                self.nlp.update(batch, drop=DROPOUT, sgd=self._optimizer)

        return lambda: train

    def gradients(self) -> list[numpy.ndarray]:
        """The losses and the gradients of one step with no dropout."""
        nodes = [node for _, pipe in self.nlp.pipeline for node in pipe.model.walk()]
        # spaCy applies a shared encoder's gradient one step late, so the last step's is still there.
        for node in nodes:
            for name in node.grad_names:
                node.get_grad(name).fill(0)
        random.seed(0)
        with (
            mock.patch("ops_plugin.pipes.parser.scorer.HIDDEN_DROPOUT", 0),
            mock.patch.object(Ops, "get_dropout_mask", lambda ops, shape, rate: ops.xp.ones(shape, "f")),
        ):
            losses = self.nlp.update(self.epoch[0], sgd=False)
        found = [node.ops.to_numpy(node.get_grad(name)) for node in nodes for name in node.grad_names]
        return [*map(numpy.array, losses.values()), *found]


def steps(contest: Contest, component: str) -> Job:
    sides = {side: _Trainee(contest, component, side) for side in ("ours", "stock")}
    contest.seconds({side: each.turn(each.warming) for side, each in sides.items()}, 1)
    # Stock compiles a kernel for some later batches, which must not count as part of the first epoch.
    spare = _Trainee(contest, component, "stock")
    contest.seconds({"stock": spare.turn(spare.epoch)}, 1)
    if component in TRANSITION_BASED:
        tenfold = _tenfold_turns(sides["ours"])
        contest.seconds(tenfold, 1)
    yield None
    name, per_step = component.replace("_", " "), 1e3 / len(sides["ours"].epoch)
    epochs = {side: each.turn(each.epoch) for side, each in sides.items()}
    yield row(f"train/{name}, first epoch", "ms a step", contest.seconds(epochs, 1), per_step)
    yield row(f"train/{name}", "ms a step", contest.seconds(epochs, 3), per_step, stock=STEP_BARS[component])
    one_step = {side: each.turn(each.epoch[:1]) for side, each in sides.items()}
    yield row(f"memory/training {name}", "MiB", contest.mebibytes(one_step), stock=1)
    if component in TRANSITION_BASED:
        yield _gradient_error(contest, name, sides)
        yield from _scaling(contest, name, tenfold)


def _gradient_error(contest: Contest, name: str, sides: dict[str, _Trainee]) -> dict[str, object]:
    """From the weights that stock has trained so far."""
    weights, found = [pipe.model.to_bytes() for _, pipe in sides["stock"].nlp.pipeline], {}
    for side, each in sides.items():
        with contest.on(side):
            for (_, pipe), data in zip(each.nlp.pipeline, weights, strict=True):
                pipe.model.from_bytes(data)
            found[side] = each.gradients()
    error = max(
        abs(ours - stock).max() / abs(stock).max() for ours, stock in zip(*found.values(), strict=True)
    )
    values = {"ours": float(error), "limit": MOST_GRADIENT_ERROR}
    return row(f"gradient/{name}", "parts in a million", values, 1e6, limit=1)


def _tenfold_turns(ours: _Trainee) -> dict[str, Turn]:
    usual = ours.warming[0]
    long_docs = [Doc.from_docs([example.reference] * 10, exclude=["spans"]) for example in usual]
    return {
        "ours": ours.turn([usual]),
        "ours, ten times the batch": ours.turn([usual * 10]),
        "ours, ten times the doc length": ours.turn([_examples(ours.nlp, long_docs)]),
    }


def _scaling(contest: Contest, name: str, turns: dict[str, Turn]) -> Job:
    for what, unit, scale, values in (
        ("time", "ms", 1e3, contest.seconds(turns, 5)),
        ("memory", "MiB", 1, contest.mebibytes(turns)),
    ):
        for side in list(turns)[1:]:
            label = f"scale/training {name}, {side.removeprefix('ours, ')}, {what}"
            yield row(label, unit, {"ours": values[side], "usual": values["ours"]}, scale, usual=0.1)


def evaluation(contest: Contest) -> Job:
    """Each turn has a freshly loaded pipeline and new examples."""

    def turn(side: str, part: str, n_docs: int | None) -> partial[dict[str, object]]:
        nlp = spacy.load(contest.pipeline)
        if side == "ours":
            ops_plugin.accelerate(nlp)
        docs = list(islice(read_docs(contest.corpus / f"{part}.spacy", nlp.vocab), n_docs))
        return partial(nlp.evaluate, _examples(nlp, docs))

    sides = "ours", "stock"
    contest.seconds({side: partial(turn, side, "train", contest.sized(100)) for side in sides}, 1)
    yield None
    turns = {side: partial(turn, side, "dev", 2 if contest.dry_run else None) for side in sides}
    yield row("train/evaluating en_core_web_sm", "s", contest.seconds(turns, 1), stock=3)


JOBS = {
    **{f"train_{component}": partial(steps, component=component) for component in STEP_BARS},
    "evaluation": evaluation,
}
