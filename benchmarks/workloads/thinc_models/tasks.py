"""For each model, a synthetic task that it can learn and its loss. Batches are made on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.random import Generator, default_rng
from thinc.api import CategoricalCrossentropy, Model, SequenceCategoricalCrossentropy

from . import models, torch_models
from .models import N_DIGITS, N_PIXELS, N_TAGS, N_TOPICS, N_WORDS

# Inputs and one-hot truths. Each is an array, or a list with one for each sequence.
Batch = tuple[Any, Any]

_DIGITS = default_rng(0).normal(0, 0.15, (N_DIGITS, N_PIXELS)).astype("float32")
_TAG_OF_WORD = default_rng(0).integers(N_TAGS, size=N_WORDS)
# A word's frequency falls as 1 / rank.
_CUMULATIVE_FREQUENCY = (1 / numpy.arange(1, N_WORDS + 1)).cumsum()
_N_KEYWORDS = 40


def _one_hot(labels: numpy.ndarray, n_classes: int) -> numpy.ndarray:
    return numpy.eye(n_classes, dtype="float32")[labels]


def _sentences(random: Generator, size: int, n_words: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The words of all the sentences, and where each sentence starts."""
    lengths = random.integers(3, 40, size)
    draws = random.uniform(0, _CUMULATIVE_FREQUENCY[n_words - 1], lengths.sum())
    return _CUMULATIVE_FREQUENCY.searchsorted(draws).astype("int32"), lengths.cumsum() - lengths


def noisy_digits(random: Generator, size: int) -> Batch:
    digits = random.integers(N_DIGITS, size=size)
    return _DIGITS[digits] + random.standard_normal((size, N_PIXELS), "float32"), _one_hot(digits, N_DIGITS)


def tagged_sentences(random: Generator, size: int) -> Batch:
    """The commonest word takes its tag from the word before it, so the model needs context."""
    words, starts = _sentences(random, size, N_WORDS)
    takes_from_before = words == 0
    takes_from_before[starts] = False
    tags = _TAG_OF_WORD[numpy.where(takes_from_before, numpy.roll(words, 1), words)]
    return numpy.split(words, starts[1:]), numpy.split(_one_hot(tags, N_TAGS), starts[1:])


def sentences_with_a_keyword(random: Generator, size: int) -> Batch:
    """One word of each sentence gives its topic."""
    words, starts = _sentences(random, size, N_WORDS - _N_KEYWORDS)
    keywords = random.integers(N_WORDS - _N_KEYWORDS, N_WORDS, size)
    words[starts + random.integers(3, size=size)] = keywords
    return numpy.split(words, starts[1:]), _one_hot(keywords % N_TOPICS, N_TOPICS)


def _subtract(guesses: list, truths: list) -> list:
    return [guess - truth for guess, truth in zip(guesses, truths, strict=True)]


class Task(NamedTuple):
    make_model: Callable[[], Model]
    torch_model: Callable[[Model], torch_models.TorchModel]
    make_batch: Callable[[Generator, int], Batch]
    # Makes the function from guesses and truths to the gradient.
    make_loss: Callable[[], Callable[[Any, Any], Any]]
    # The plugin must learn as well as the second side.
    sides: tuple[str, ...] = ("ours", "cpu", "stock", "torch")


TASKS = {
    "MLP": Task(models.mlp, torch_models.Mlp, noisy_digits, lambda: CategoricalCrossentropy().get_grad),
    "attention classifier": Task(
        models.attention_classifier,
        torch_models.AttentionClassifier,
        sentences_with_a_keyword,
        lambda: CategoricalCrossentropy().get_grad,
    ),
    "CNN tagger": Task(
        models.cnn_tagger,
        torch_models.CnnTagger,
        tagged_sentences,
        lambda: SequenceCategoricalCrossentropy().get_grad,
    ),
    # Stock's LSTM crashes, and the gradients of thinc's on the CPU are wrong.
    "BiLSTM tagger": Task(
        models.bilstm_tagger,
        torch_models.BilstmTagger,
        tagged_sentences,
        lambda: _subtract,
        ("ours", "torch", "cpu"),
    ),
}
