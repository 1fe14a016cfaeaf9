"""Annotate texts on one side of a comparison, and time it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

from rich.progress import Progress
from spacy.language import Language
from spacy.tokens import Doc

from .agreement import Annotations, collect_annotations
from .sides import Side
from .texts import Text, check_lengths


@dataclass(frozen=True)
class Run:
    side: Side
    annotations: list[Annotations]
    n_words: int
    words_per_second: float | None


def annotate(side: Side, pipeline: str, texts: Sequence[Text], progress: Progress) -> Run:
    task = progress.add_task(f"{side.name}: loading", total=len(texts))
    with side.open(pipeline) as nlp:
        check_lengths(texts, nlp.max_length)
        contents = [text.content for text in texts]
        if side.timed:
            progress.update(task, description=f"{side.name}: warming up")
            _warm_up(nlp, contents)
            side.wait()

        progress.update(task, description=side.name)
        annotations = []
        n_words, seconds = 0, 0.0
        for doc, elapsed in _timed_docs(nlp, contents, side):
            annotations.append(collect_annotations(doc))
            n_words += len(doc)
            seconds += elapsed
            progress.advance(task)
    return Run(side, annotations, n_words, n_words / seconds if side.timed else None)


def _warm_up(nlp: Language, contents: Sequence[str]) -> None:
    """Compile kernels and fill memory pools, on a full batch and on the last one, which is shorter."""
    starts = range(0, len(contents), nlp.batch_size)
    for start in sorted({starts[0], starts[-1]}):
        list(nlp.pipe(contents[start : start + nlp.batch_size]))


def _timed_docs(nlp: Language, contents: Sequence[str], side: Side) -> Iterator[tuple[Doc, float]]:
    """Each Doc with the seconds spent waiting for it, which leaves out the caller's own work."""
    start = perf_counter()
    for number, doc in enumerate(nlp.pipe(contents), start=1):
        # A batch's work is all queued before its first Doc comes out.
        if (number - 1) % nlp.batch_size == 0:
            side.wait()
        yield doc, perf_counter() - start
        start = perf_counter()
