"""What runs in a side's own process, which has one backend and one model, as a user's would."""

import cProfile
import pstats
import time
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy
import torch
from thinc.api import require_gpu

import ops_plugin

from ..memory import fresh_pool
from ..results import Row
from .tasks import TASKS, Batch
from .trainers import ThincTrainer, TorchTrainer

BATCH_SIZE, DRY_BATCH_SIZE = 128, 3
LEARNING_STEPS, DRY_LEARNING_STEPS = 100, 2
STEPS_FOR_MEMORY = 3
HELD_OUT_BATCHES = 8
# A process that has been idle runs its first steps slowly.
UNTIMED_STEPS = 2
# One core gives a ratio of 1, give or take a tick or two of the clock of CPU time.
MOST_CPU_TIME_OVER_WALL, CPU_CLOCK_SECONDS = 1.3, 0.03
PROFILED_STEPS, PROFILE_LINES = 20, 25


class Side:
    def __init__(self, task: str, side: str, dry_run: bool) -> None:
        self.task, self.side, self.dry_run = TASKS[task], side, dry_run
        self.wait: Callable[[], Any] = lambda: None
        if side == "ours":
            ops_plugin.activate("emulator" if dry_run else "gpu")
        if side == "torch" and not dry_run:
            torch.backends.cudnn.allow_tf32 = False
            self.wait = torch.cuda.synchronize
        elif side != "cpu" and not dry_run:
            import cupy

            self.wait = cupy.cuda.runtime.deviceSynchronize
            if side == "stock":
                require_gpu()
        # Batch n is the same on every side. The timed ones come after those that it learns from.
        self._new_seeds = count(LEARNING_STEPS + HELD_OUT_BATCHES)
        self.trainer = self._new_trainer()

    def _new_trainer(self) -> ThincTrainer | TorchTrainer:
        if self.side == "torch":
            return TorchTrainer(self.task, "cpu" if self.dry_run else "cuda")
        return ThincTrainer(self.task, self.side == "ours")

    def _batch(self, seed: int) -> Batch:
        size = DRY_BATCH_SIZE if self.dry_run else BATCH_SIZE
        return self.task.make_batch(numpy.random.default_rng(seed), size)

    def _new_batches(self, n: int) -> list[Batch]:
        return [self.trainer.upload(self._batch(next(self._new_seeds))) for _ in range(n)]

    def _train_afresh(self, batches: list[Batch]) -> None:
        self.trainer = self._new_trainer()
        for batch in batches:
            self.trainer.step(*batch)

    def prepare(self) -> Row:
        """Everything that needs no quiet machine. It leaves the kernels compiled."""
        found: Row = {}
        batches = self._new_batches(STEPS_FOR_MEMORY)
        if self.side in ("ours", "stock"):
            with fresh_pool(self.dry_run) as size:
                self._train_afresh(batches)
                found["mib"] = round(size(), 2)
        if self.side in ("ours", self.task.reference):
            found |= self._learn()
        else:
            # This also moves the model back to the default pool.
            self._train_afresh(batches)
        if isinstance(self.trainer, TorchTrainer):
            self.trainer.clips_gradients = False
        self.wait()
        return found

    def _learn(self) -> Row:
        n_steps = DRY_LEARNING_STEPS if self.dry_run else LEARNING_STEPS
        batches = [self.trainer.upload(self._batch(seed)) for seed in range(n_steps)]
        self._train_afresh(batches)
        found = self._score()
        if self.side == "ours":
            first = self.trainer.model.to_bytes()
            self._train_afresh(batches)
            found["repeats"] = self.trainer.model.to_bytes() == first
        return found

    def _score(self) -> Row:
        """Cross-entropy and accuracy, on batches that it has not seen."""
        seeds = range(LEARNING_STEPS, LEARNING_STEPS + (1 if self.dry_run else HELD_OUT_BATCHES))
        pairs = [self.trainer.guesses_and_truths(self._batch(seed)) for seed in seeds]
        guesses, truths = map(numpy.concatenate, zip(*pairs, strict=True))
        loss = -numpy.log((guesses * truths).sum(1).clip(1e-9)).mean()
        accuracy = (guesses.argmax(1) == truths.argmax(1)).mean()
        return {"loss": round(float(loss), 4), "accuracy": round(float(accuracy), 4)}

    def ms_a_step(self, n_steps: int) -> float:
        batches = self._new_batches(UNTIMED_STEPS + n_steps)
        for batch in batches[:UNTIMED_STEPS]:
            self.trainer.step(*batch)
        self.wait()
        start, cpu_start = time.perf_counter(), time.process_time()
        for batch in batches[UNTIMED_STEPS:]:
            self.trainer.step(*batch)
        self.wait()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        if self.side == "cpu" and cpu_seconds > MOST_CPU_TIME_OVER_WALL * seconds + CPU_CLOCK_SECONDS:
            raise RuntimeError(f"it used {cpu_seconds / seconds:.1f} cores, not one")
        return seconds / n_steps * 1000

    def profile(self) -> list[str]:
        batches = self._new_batches(1 if self.dry_run else PROFILED_STEPS)
        with cProfile.Profile() as profiler:
            for batch in batches:
                self.trainer.step(*batch)
            self.wait()
        entries = sorted(pstats.Stats(profiler).stats.items(), key=lambda entry: -entry[1][2])
        return [
            f"{own / len(batches) * 1e6:6.0f} {calls / len(batches):5.0f} {Path(file).stem}:{line} {name:.48}"
            for (file, line, name), (_, calls, own, _, _) in entries[:PROFILE_LINES]
        ]


_side = cache(Side)


def ask(task: str, side: str, dry_run: bool, method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a method of this process's `Side`."""
    return method(_side(task, side, dry_run), *arguments)
