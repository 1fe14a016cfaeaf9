"""Four models in the manner of thinc's tutorials, trained with thinc's own losses and optimizer."""

from functools import partial

import numpy
import torch

from ... import card, checks
from ...workload import MILLI, Context, Figures, Timed, Verdict, Workload
from .tasks import TASKS, Batch, Task
from .trainers import ThincTrainer, TorchTrainer

BATCH_SIZE, LEARNING_STEPS, HELD_OUT_BATCHES = 128, 100, 8
N_RUNS, STEPS_IN_A_RUN, STEPS_FOR_MEMORY = 5, 20, 3
# The plugin's runs can all be over in 40 ms, which one slow spell of the host would cover.
N_PASSES = 5
# Dropout draws other masks on each backend, so learning agrees only as well as two seeds do.
POINTS_MARGIN, LOSS_MARGIN = 3, 0.1
# This is far above chance, so that two sides cannot agree by both learning nothing.
LEAST_POINTS = 70

Trainer = ThincTrainer | TorchTrainer


def _train(trainer: Trainer, batches: list[Batch]) -> Trainer:
    for batch in batches:
        trainer.step(*batch)
    return trainer


def _score(trainer: Trainer, batches: list[Batch]) -> Figures:
    guesses, truths = map(numpy.concatenate, zip(*map(trainer.guesses_and_truths, batches), strict=True))
    loss = -numpy.log((guesses * truths).sum(1).clip(1e-9)).mean()
    return {"loss": float(loss), "score": 100 * float((guesses.argmax(1) == truths.argmax(1)).mean())}


def build(task: Task, context: Context) -> Timed:
    """Batch n is the same on every side. The timed ones come after those that it learns from."""
    is_torch, seeds = context.side.name == "torch", iter(range(10_000))
    torch.backends.cudnn.allow_tf32 = False

    def new_trainer() -> Trainer:
        device = "cuda" if context.on_card else "cpu"
        return TorchTrainer(task, device) if is_torch else ThincTrainer(task, context.side.is_plugin)

    def batches(count: int) -> list[Batch]:
        generators = (numpy.random.default_rng(next(seeds)) for _ in range(context.sized(count, 1)))
        return [task.make_batch(generator, context.sized(BATCH_SIZE, 3)) for generator in generators]

    upload = new_trainer().upload
    lessons = list(map(upload, batches(LEARNING_STEPS)))
    figures = (
        {}
        if is_torch
        else card.pool_figures(context, lambda: _train(new_trainer(), lessons[:STEPS_FOR_MEMORY]))
    )
    trainer = _train(new_trainer(), lessons)
    figures |= _score(trainer, batches(HELD_OUT_BATCHES))
    if context.side.is_plugin:
        figures |= checks.require_same_bytes(
            trainer.model.to_bytes(), _train(new_trainer(), lessons).model.to_bytes()
        )
    if is_torch:
        trainer.clips_gradients = False
    runs = [list(map(upload, batches(STEPS_IN_A_RUN))) for _ in range(context.sized(N_RUNS, 1))]
    calls = [partial(_train, trainer, run) for run in runs]
    return Timed(calls, MILLI / len(runs[0]), lambda: {} if context.dry_run else figures, lambda _: figures)


def learns_as_well(ours: Figures, reference: Figures) -> Verdict:
    if not ours:
        return Verdict(True, "a dry run is too short to learn")
    passes = ours["score"] >= max(LEAST_POINTS, reference["score"] - POINTS_MARGIN)
    return Verdict(passes and abs(ours["loss"] - reference["loss"]) <= LOSS_MARGIN, "in loss and score")


WORKLOADS = [
    Workload(
        f"thinc/{name}",
        "ms a step",
        partial(build, task),
        learns_as_well,
        task.sides,
        passes=N_PASSES,
        busy_sides=("ours",),
    )
    for name, task in TASKS.items()
]
