"""Train a copy of a pipeline for a few steps on one side of a comparison."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median
from time import perf_counter
from unittest import mock

from rich.progress import Progress
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import DocBin
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import fix_random_seed

from .passes import Advance, showing
from .results import CPU, EMULATOR, Training
from .sides import Side

_DROPOUT = 0.1
_FEWEST_STEPS = 2
_CURATED_COMPONENT = "spacy_curated_transformers.pipeline.transformer"


@dataclass(frozen=True)
class Schedule:
    batch_words: int
    steps: int
    cpu_seconds: float  # the CPU takes no more steps once both its runs would pass this


def choose_schedule(has_gpu: bool, cpu_seconds: int) -> Schedule:
    """The emulator is slow and is not timed, so without a GPU there is little work."""
    return Schedule(1000, 12, cpu_seconds) if has_gpu else Schedule(100, _FEWEST_STEPS, cpu_seconds)


def trainable_components(nlp: Language) -> list[TrainablePipe]:
    return [pipe for _, pipe in nlp.pipeline if getattr(pipe, "is_trainable", False)]


def label(nlp: Language, texts: list[str], schedule: Schedule) -> DocBin:
    """The pipeline's own annotations of the first texts, which stand in for a training set."""
    labelled, n_words = DocBin(), 0
    for doc in nlp.pipe(texts, batch_size=16):
        part = doc[: schedule.batch_words].as_doc() if len(doc) > schedule.batch_words else doc
        part.cats = {name: float(score == max(doc.cats.values())) for name, score in doc.cats.items()}
        labelled.add(part)
        n_words += len(part)
        if n_words >= schedule.batch_words * schedule.steps:
            break
    return labelled


@dataclass(frozen=True)
class _Run:
    rates: list[float]  # the words per second of each step
    weights: list[int]  # a hash for each component


def train(side: Side, labelled: DocBin, schedule: Schedule, progress: Progress) -> Training:
    """Trains two copies from the same seed. The first compiles the kernels for the second, which is timed."""
    most_seconds = schedule.cpu_seconds / 2 if side.key == CPU else float("inf")
    with showing(progress, f"{side.name}: training", 2 * schedule.steps) as advance:
        first = _train_copy(side, labelled, schedule.batch_words, schedule.steps, advance, most_seconds)
        second = _train_copy(side, labelled, schedule.batch_words, len(first.rates), advance)
    words_per_second = None if side.key == EMULATOR else median(second.rates)
    return Training(len(second.rates), words_per_second, first.weights == second.weights)


def _train_copy(
    side: Side,
    labelled: DocBin,
    batch_words: int,
    n_steps: int,
    advance: Advance,
    most_seconds: float = float("inf"),
) -> _Run:
    with side.open() as nlp, _curated_loss_as_number():
        examples = [Example(nlp.make_doc(doc.text), doc) for doc in labelled.get_docs(nlp.vocab)]
        optimizer, rates = nlp.create_optimizer(), []
        annotates = nlp.config["training"].get("annotating_components", [])
        fix_random_seed(0)
        deadline = perf_counter() + most_seconds
        for batch in islice(cycle(minibatch_by_words(examples, batch_words)), n_steps):
            start = perf_counter()
            nlp.update(batch, drop=_DROPOUT, sgd=optimizer, annotates=annotates)
            side.wait()
            rates.append(sum(map(len, batch)) / (perf_counter() - start))
            advance(1)
            if len(rates) >= _FEWEST_STEPS and perf_counter() > deadline:
                break
        return _Run(rates, [hash(pipe.model.to_bytes()) for pipe in trainable_components(nlp)])


@contextmanager
def _curated_loss_as_number() -> Iterator[None]:
    """spacy-curated-transformers calls `float` on an array of one, which NumPy 2.4 and CuPy 14 refuse."""
    if _CURATED_COMPONENT not in sys.modules:
        yield
        return
    with mock.patch.object(sys.modules[_CURATED_COMPONENT], "float", lambda loss: loss.item(), create=True):
        yield
