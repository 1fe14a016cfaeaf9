"""A model with its optimizer, in thinc or in PyTorch. Both start from the same weights."""

from typing import Any

import numpy
import torch
from thinc.api import Adam, Model, fix_random_seed, get_current_ops, use_ops

import ops_plugin

from .tasks import Batch, Task

LEARN_RATE = 0.005


def _initial_model(task: Task) -> Model:
    """On the CPU, since each backend draws other weights from a seed."""
    fix_random_seed(0)
    with use_ops("numpy"):
        return task.make_model().initialize()


def joined(arrays: Any) -> numpy.ndarray:
    return numpy.concatenate(arrays) if isinstance(arrays, list) else arrays


class ThincTrainer:
    """Runs on the current backend."""

    def __init__(self, task: Task, is_accelerated: bool) -> None:
        self.ops = get_current_ops()
        self.model = task.make_model().from_bytes(_initial_model(task).to_bytes())
        if is_accelerated:
            ops_plugin.accelerate(self.model)
        self._get_grad, self._optimizer = task.make_loss(), Adam(LEARN_RATE)

    def upload(self, batch: Batch) -> Batch:
        X, Y = (
            [self.ops.asarray(array) for array in part] if isinstance(part, list) else self.ops.asarray(part)
            for part in batch
        )
        return X, Y

    def step(self, X: Any, Y: Any) -> None:
        guesses, backprop = self.model.begin_update(X)
        backprop(self._get_grad(guesses, Y))
        self.model.finish_update(self._optimizer)

    def guesses_and_truths(self, batch: Batch) -> tuple[numpy.ndarray, numpy.ndarray]:
        guesses = self.model.predict(self.upload(batch)[0])
        parts = guesses if isinstance(guesses, list) else [guesses]
        return joined([self.ops.to_numpy(part) for part in parts]), joined(batch[1])


class TorchTrainer:
    """Batches come to it already joined, padded or packed."""

    def __init__(self, task: Task, device: str) -> None:
        self._device = device
        # As thinc's Adam does. It is for comparing what they learn, and is turned off for timing.
        self.clips_gradients = True
        self._model = task.torch_model(_initial_model(task)).to(device)
        self._optimizer = torch.optim.Adam(self._model.parameters(), LEARN_RATE, fused=True)

    def upload(self, batch: Batch) -> Batch:
        """The truths come with the number by which to divide the loss."""
        X, Y = self._model.collate(*batch, self._device)
        return X, (Y, len(batch[0]) if self._model.averages_loss else 1)

    def step(self, X: Any, Y: tuple[torch.Tensor, int]) -> None:
        (truths, divisor), model = Y, self._model
        self._optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(model(X), truths, reduction="sum") / divisor).backward()
        if self.clips_gradients:
            for group in model.clipped_together():
                torch.nn.utils.clip_grad_norm_(group, 1.0)
        self._optimizer.step()

    @torch.no_grad()
    def guesses_and_truths(self, batch: Batch) -> tuple[numpy.ndarray, numpy.ndarray]:
        X, (truths, _) = self.upload(batch)
        guesses = self._model.eval()(X).softmax(1)
        self._model.train()
        return guesses.cpu().numpy(), truths.cpu().numpy()
