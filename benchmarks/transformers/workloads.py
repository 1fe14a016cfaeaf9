"""What is timed. A workload loads its pipeline, warms it up, or gives the calls whose median time counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Protocol

from spacy.language import Language
from spacy.training import Example

from ..pipelines.new_text import drain
from .inputs import training_batches
from .pipelines import Pipelines
from .sides import Side

Call = Callable[[], object]
N_WARMING_STEPS = 2


class Workload(Protocol):
    def load(self, side: Side) -> Language: ...

    def calls(self, nlp: Language, warming: bool) -> Sequence[Call]: ...


@dataclass(frozen=True)
class Annotating:
    """One pass of `nlp.pipe`, or a call of `nlp` for each text."""

    load: Callable[[Side], Language]
    warming_texts: list[str]
    texts: list[str]
    one_by_one: bool = False

    def calls(self, nlp: Language, warming: bool) -> Sequence[Call]:
        texts = self.warming_texts if warming else self.texts
        if self.one_by_one:
            return [partial(nlp, text) for text in texts]
        return [lambda: drain(nlp.pipe(texts))]


@dataclass(frozen=True)
class Training:
    """Steps of `nlp.update`, each on a batch that the pipeline has not seen."""

    pipelines: Pipelines
    n_steps: int
    n_words: int

    def load(self, side: Side) -> Language:
        """It takes its labels from copies of the batches, so that the timed examples are new objects."""
        return self.pipelines.trainable(side, lambda nlp: list(chain.from_iterable(self._batches(nlp))))

    def _batches(self, nlp: Language) -> list[list[Example]]:
        path = self.pipelines.corpus / "train.spacy"
        return training_batches(nlp, path, self.n_steps + N_WARMING_STEPS, self.n_words)

    def calls(self, nlp: Language, warming: bool) -> Sequence[Call]:
        batches, optimizer = self._batches(nlp), nlp.create_optimizer()

        def step(batch: list[Example]) -> None:
            nlp.update(batch, drop=nlp.config["training"]["dropout"], sgd=optimizer)

        return [
            partial(step, batch)
            for batch in (batches[self.n_steps :] if warming else batches[: self.n_steps])
        ]
