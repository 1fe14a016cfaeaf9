"""The same models in PyTorch. Each starts from the weights of thinc's, and gives logits."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
import torch
from thinc.api import Model, NumpyOps
from torch import Tensor, nn
from torch.nn.utils import rnn

from ..ops.usual.training_cases import THINC_GATES
from .models import DROPOUT, HASH_SEED, N_WORDS

Sequences = Sequence[numpy.ndarray]


def _weights_of(model: Model) -> list[dict[str, Tensor]]:
    """The parameters of each layer that has any, in the order in which the layers run."""
    layers = (node for node in model.walk(order="dfs_pre") if node.param_names)
    return [{name: torch.tensor(node.get_param(name)) for name in node.param_names} for node in layers]


def _linear(weights: dict[str, Tensor]) -> nn.Linear:
    layer = nn.Linear(*reversed(weights["W"].shape))
    layer.load_state_dict({"weight": weights["W"], "bias": weights["b"]})
    return layer


def _joined(sequences: Sequences) -> Tensor:
    return torch.from_numpy(numpy.concatenate(sequences))


class TorchModel(nn.Module):
    # Whether the loss is divided by the size of the batch, as thinc's loss objects divide it.
    averages_loss = True

    def collate(self, X: Any, Y: Any, device: str) -> tuple[Any, Tensor]:
        """The input and the truths, as a data loader would leave them on the device."""
        raise NotImplementedError

    def clipped_together(self) -> Iterable[Tensor | list[Tensor]]:
        """thinc clips the gradient of each of its parameters alone."""
        return self.parameters()


class Mlp(TorchModel):
    def __init__(self, start: Model) -> None:
        super().__init__()
        first, second, output = map(_linear, _weights_of(start))
        self.layers = nn.Sequential(
            first, nn.ReLU(), nn.Dropout(DROPOUT), second, nn.ReLU(), nn.Dropout(DROPOUT), output
        )

    def collate(self, X: numpy.ndarray, Y: numpy.ndarray, device: str) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(X).to(device), torch.from_numpy(Y).to(device)

    def forward(self, X: Tensor) -> Tensor:
        return self.layers(X)


class AttentionClassifier(TorchModel):
    def __init__(self, start: Model) -> None:
        super().__init__()
        table, attention, hidden, output = _weights_of(start)
        self.embed = nn.Embedding.from_pretrained(table["E"], freeze=False)
        self.query, self.hidden, self.output = nn.Parameter(attention["Q"]), _linear(hidden), _linear(output)

    def collate(self, X: Sequences, Y: numpy.ndarray, device: str) -> tuple[tuple[Tensor, Tensor], Tensor]:
        words = rnn.pad_sequence([torch.from_numpy(ids) for ids in X], batch_first=True, padding_value=-1)
        padded = words.long().to(device)
        return (padded.clamp(min=0), padded < 0), torch.from_numpy(Y).to(device)

    def forward(self, X: tuple[Tensor, Tensor]) -> Tensor:
        words, is_padding = X
        vectors = self.embed(words)
        weights = (vectors @ self.query).masked_fill(is_padding, -torch.inf).softmax(1)
        pooled = (weights.unsqueeze(2) * vectors).sum(1)
        return self.output(pooled + self.hidden(pooled).relu())


class CnnTagger(TorchModel):
    """As in thinc, the sentences lie end to end. Their words are hashed before the step."""

    def __init__(self, start: Model) -> None:
        super().__init__()
        table, first, second, output = _weights_of(start)
        self.embed = nn.EmbeddingBag.from_pretrained(table["E"], freeze=False, mode="sum")
        self.layers = nn.Sequential(_linear(first), nn.ReLU(), _linear(second), nn.ReLU(), _linear(output))

    def collate(self, X: Sequences, Y: Sequences, device: str) -> tuple[Tensor, Tensor]:
        rows = NumpyOps().hash(numpy.concatenate(X).astype("uint64"), HASH_SEED) % N_WORDS
        return torch.from_numpy(rows.astype("int64")).to(device), _joined(Y).to(device)

    def forward(self, rows: Tensor) -> Tensor:
        # cuDNN would make a new plan for a convolution of each new length.
        vectors = nn.functional.pad(self.embed(rows), (0, 0, 1, 1))
        return self.layers(torch.cat([vectors[:-2], vectors[1:-1], vectors[2:]], 1))


class BilstmTagger(TorchModel):
    """It runs on cuDNN on a card."""

    averages_loss = False

    def __init__(self, start: Model) -> None:
        super().__init__()
        table, lstm, output = _weights_of(start)
        width = table["E"].shape[1]
        self.embed, self.output = nn.Embedding.from_pretrained(table["E"], freeze=False), _linear(output)
        self.lstm = nn.LSTM(width, width // 2, num_layers=2, bidirectional=True)
        _load_lstm(self.lstm, lstm["LSTM"])

    def collate(self, X: Sequences, Y: Sequences, device: str) -> tuple[rnn.PackedSequence, Tensor]:
        words, truths = (
            rnn.pack_sequence([torch.from_numpy(array) for array in part], enforce_sorted=False)
            for part in (X, Y)
        )
        # The order of the sequences does not matter to the loss.
        return rnn.PackedSequence(words.data.long().to(device), words.batch_sizes), truths.data.to(device)

    def clipped_together(self) -> Iterable[Tensor | list[Tensor]]:
        return self.embed.weight, list(self.lstm.parameters()), *self.output.parameters()

    def forward(self, words: rnn.PackedSequence) -> Tensor:
        states, _ = self.lstm(rnn.PackedSequence(self.embed(words.data), words.batch_sizes))
        return self.output(states.data)


@torch.no_grad()
def _load_lstm(lstm: nn.LSTM, params: Tensor) -> None:
    """thinc keeps them in one vector, with each bias after its weights."""
    targets = [tensors[index] for tensors in lstm.all_weights for index in (0, 2, 1, 3)]
    for target, values in zip(targets, params.split([target.numel() for target in targets]), strict=True):
        # This order of the gates is its own inverse.
        target.copy_(values.view(4, -1)[list(THINC_GATES)].view_as(target))
