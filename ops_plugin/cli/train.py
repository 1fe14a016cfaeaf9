"""Train a copy of a pipeline for a few steps on one side of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from statistics import median
from time import perf_counter

from rich.progress import Progress
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import DocBin
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from thinc.api import fix_random_seed

from .errors import InputError
from .sides import Side
from .texts import Text

_DROPOUT = 0.1
# Words a batch, and steps. The emulator is slow and is not timed, so it gets little work.
GPU_WORK, EMULATOR_WORK = (1000, 12), (100, 2)


@dataclass(frozen=True)
class Training:
    side: Side
    words_per_second: float | None
    repeats: bool


def _trainable(nlp: Language) -> list[TrainablePipe]:
    return [pipe for _, pipe in nlp.pipeline if getattr(pipe, "is_trainable", False)]


def label(side: Side, pipeline: str, texts: Sequence[Text], work: tuple[int, int]) -> DocBin:
    """The pipeline's own annotations of the first texts, which stand in for a training set."""
    labelled, words = DocBin(), 0
    with side.open(pipeline) as nlp:
        if not _trainable(nlp):
            raise InputError(f"--train needs a trainable component, and {pipeline} has none.")
        for doc in nlp.pipe((text.content for text in texts), batch_size=16):
            part = doc[: work[0]].as_doc() if len(doc) > work[0] else doc
            part.cats = {name: float(score == max(doc.cats.values())) for name, score in doc.cats.items()}
            labelled.add(part)
            words += len(part)
            if words >= work[0] * work[1]:
                break
    return labelled


def train(side: Side, pipeline: str, labelled: DocBin, work: tuple[int, int], progress: Progress) -> Training:
    """Trains twice from the same seed. The first run also warms up for the second, which is timed."""
    task, weights = progress.add_task(f"{side.name}: training", total=2 * work[1]), []
    for _ in range(2):
        with side.open(pipeline) as nlp:
            examples = [Example(nlp.make_doc(doc.text), doc) for doc in labelled.get_docs(nlp.vocab)]
            optimizer, rates = nlp.create_optimizer(), []
            annotates = nlp.config["training"].get("annotating_components", [])
            fix_random_seed(0)
            for batch in islice(cycle(minibatch_by_words(examples, work[0])), work[1]):
                start = perf_counter()
                nlp.update(batch, drop=_DROPOUT, sgd=optimizer, annotates=annotates)
                side.wait()
                rates.append(sum(map(len, batch)) / (perf_counter() - start))
                progress.advance(task)
            weights.append([hash(pipe.model.to_bytes()) for pipe in _trainable(nlp)])
    return Training(side, median(rates) if side.timed else None, weights[0] == weights[1])
