"""All that `compare` measures of annotating on one side. Each pass gets a fresh copy of the pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.progress import Progress
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import minibatch

from ..corpus.errors import InputError
from ..fusion.explain import unfused_layers
from ..nlp.pipeline import component_obstacle, model_of
from ..nlp.tokens.tokenizer import tokenizer_obstacle
from .agreement import Annotated, collect_annotations
from .gpu_memory import MemoryMeter
from .passes import Advance, showing, time_calls, time_components, time_pipe
from .results import EMULATOR, PLUGIN, ComponentTimes, Figures, Latency, Obstacle, Speed
from .sides import Side
from .workload import Workload


@dataclass(frozen=True)
class Outcome:
    docs: list[Annotated]
    n_words: int  # in those docs
    figures: Figures | None
    obstacles: list[Obstacle]


@dataclass(frozen=True)
class Trial:
    """Each pass is a method of its own, so that its copy of the pipeline is gone before the next loads."""

    side: Side
    workload: Workload
    progress: Progress

    def run(self) -> Outcome:
        docs, first_pass, obstacles = self._annotate()
        if self.side.key == EMULATOR:
            return Outcome(docs, first_pass.words, None, obstacles)
        # The CPU compiles nothing and does nothing while the clock is stopped, so its first pass can count.
        speed, peak_mib = self._time_on_card() if self.side.on_card else (first_pass, None)
        figures = Figures(speed, self._time_components(), self._time_calls(), peak_mib)
        return Outcome(docs, first_pass.words, figures, obstacles)

    @contextmanager
    def _fresh_copy(self, work: str, texts: list[str]) -> Iterator[tuple[Language, Advance]]:
        with (
            showing(self.progress, f"{self.side.name}: {work}", len(texts)) as advance,
            self.side.open() as nlp,
        ):
            yield nlp, advance

    def _annotate(self) -> tuple[list[Annotated], Speed, list[Obstacle]]:
        texts, docs = self.workload.compared, []
        with self._fresh_copy("annotating", texts) as (nlp, advance):

            def keep(doc: Doc) -> None:
                docs.append(collect_annotations(doc))
                advance(1)

            speed = time_pipe(nlp, texts, self.side.wait, keep)
            if len(docs) != len(texts):
                raise InputError(
                    f"the pipeline gave {len(docs):,} docs for {len(texts):,} texts, so the sides cannot be "
                    "compared. Disable the component that drops or adds docs."
                )
            if self.side.on_card:
                self._compile_kernels(nlp)
            is_plugin = self.side.key in (PLUGIN, EMULATOR)
            return docs, speed, list(find_obstacles(nlp)) if is_plugin else []

    def _compile_kernels(self, nlp: Language) -> None:
        """Kernels depend on the sizes of a batch, so this runs the sizes that the timed passes will meet."""
        batches = [tuple(batch) for batch in minibatch(self.workload.texts, nlp.batch_size)]
        with showing(self.progress, f"{self.side.name}: compiling kernels") as advance:
            if self.workload.compared != self.workload.texts:
                with_longest_text = max(batches, key=lambda batch: max(map(len, batch)))
                for batch in {batches[0], with_longest_text, batches[-1]}:
                    list(nlp.pipe(batch))
            first_batch = self.workload.for_components(on_card=True)[: nlp.batch_size]
            time_components(nlp, first_batch, self.side.wait, advance)
            time_calls(nlp, self.workload.for_calls(on_card=True), self.side.wait, advance)

    def _time_on_card(self) -> tuple[Speed, float]:
        texts, meter = self.workload.texts, MemoryMeter()
        with self._fresh_copy("timing nlp.pipe", texts) as (nlp, advance):
            meter.forget_peak()
            return time_pipe(nlp, texts, self.side.wait, lambda _: advance(1)), meter.peak_mib()

    def _time_components(self) -> ComponentTimes:
        texts = self.workload.for_components(self.side.on_card)
        with self._fresh_copy("timing each component", texts) as (nlp, advance):
            return time_components(nlp, texts, self.side.wait, advance)

    def _time_calls(self) -> Latency:
        texts = self.workload.for_calls(self.side.on_card)
        with self._fresh_copy("timing single calls", texts) as (nlp, advance):
            return time_calls(nlp, texts, self.side.wait, advance)


def find_obstacles(nlp: Language) -> Iterator[Obstacle]:
    if reason := tokenizer_obstacle(nlp):
        yield Obstacle("tokenizer", None, reason)
    for name, component in nlp.pipeline:
        if reason := component_obstacle(component):
            yield Obstacle(name, None, reason)
        if model := model_of(component):
            yield from (Obstacle(name, layer, reason) for layer, reason in unfused_layers(model))
