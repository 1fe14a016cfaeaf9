"""A model with its optimizer, in thinc or in PyTorch. Both start from the same weights."""

from typing import Any

import numpy
import torch
from thinc.api import Adam, Model, fix_random_seed, get_current_ops, use_ops
from torch.nn.utils import rnn

import ops_plugin

from ..ops.usual.training_cases import THINC_GATES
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
    """The BiLSTM tagger, which runs on cuDNN on a card. Batches come to it already packed."""

    def __init__(self, task: Task, device: str) -> None:
        self._device = device
        # As thinc's Adam does. It is for comparing what they learn, and is turned off for timing.
        self.clips_gradients = True
        start = {
            name: torch.tensor(node.get_param(name))
            for node in _initial_model(task).walk()
            for name in node.param_names
        }
        n_tags, width = start["W"].shape
        self._embed = torch.nn.Embedding.from_pretrained(start["E"], freeze=False)
        self._lstm = torch.nn.LSTM(width, width // 2, num_layers=2, bidirectional=True)
        self._output = torch.nn.Linear(width, n_tags)
        self._output.load_state_dict({"weight": start["W"], "bias": start["b"]})
        _load_lstm(self._lstm, start["LSTM"])
        layers = torch.nn.ModuleList([self._embed, self._lstm, self._output]).to(device)
        self._optimizer = torch.optim.Adam(layers.parameters(), LEARN_RATE, fused=True)

    def upload(self, batch: Batch) -> Batch:
        words, truths = (
            rnn.pack_sequence([torch.from_numpy(array) for array in part], enforce_sorted=False)
            for part in batch
        )
        # The order of the sequences does not matter to the loss.
        packed = rnn.PackedSequence(words.data.long().to(self._device), words.batch_sizes)
        return packed, truths.data.to(self._device)

    def _logits(self, words: rnn.PackedSequence) -> torch.Tensor:
        states, _ = self._lstm(rnn.PackedSequence(self._embed(words.data), words.batch_sizes))
        return self._output(states.data)

    def step(self, X: rnn.PackedSequence, Y: torch.Tensor) -> None:
        self._optimizer.zero_grad()
        torch.nn.functional.cross_entropy(self._logits(X), Y, reduction="sum").backward()
        if self.clips_gradients:
            for group in (self._embed.weight, self._lstm.parameters(), *self._output.parameters()):
                torch.nn.utils.clip_grad_norm_(group, 1.0)
        self._optimizer.step()

    def guesses_and_truths(self, batch: Batch) -> tuple[numpy.ndarray, numpy.ndarray]:
        X, Y = self.upload(batch)
        with torch.no_grad():
            return self._logits(X).softmax(1).cpu().numpy(), Y.cpu().numpy()


@torch.no_grad()
def _load_lstm(lstm: torch.nn.LSTM, params: torch.Tensor) -> None:
    """thinc keeps them in one vector, with each bias after its weights."""
    targets = [tensors[index] for tensors in lstm.all_weights for index in (0, 2, 1, 3)]
    for target, values in zip(targets, params.split([target.numel() for target in targets]), strict=True):
        # This order of the gates is its own inverse.
        target.copy_(values.view(4, -1)[list(THINC_GATES)].view_as(target))
