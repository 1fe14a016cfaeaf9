"""The rows of the benchmark: their inputs, their sides and their bars."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import NamedTuple

from ..pipelines.contest import row
from ..pipelines.new_text import sentences_in
from ..results import Row
from . import checks
from .inputs import first_texts, shortened
from .pipelines import Pipelines
from .sides import Side
from .trials import Measurement, Trial
from .workloads import Annotating, Training, Workload

MICRO, MILLI = 1e6, 1e3
MOST_MIB_FOR_LONG_TEXT = 4096


class Sizes(NamedTuple):
    paragraph_words: int = 160_000
    long_text_words: int = 100_000
    sentences: int = 2500
    calls: int = 250
    steps: int = 6
    step_words: int = 2000
    # These are two full batches of en_core_web_trf, and a part of a third.
    warming_texts: int = 140
    warming_calls: int = 40
    compared_texts: int = 16
    repeated_steps: int = 3


# New heads pass no gradient to the transformer in their first step, so repeating needs two.
DRY_SIZES = Sizes(12, 12, 2, 2, 1, 25, 1, 1, 2, 2)


class Work(NamedTuple):
    """`scale` turns the seconds of a call into the unit."""

    workload: Workload
    unit: str
    scale: float


@dataclass(frozen=True)
class Job:
    """`bar` is the least that stock's time over ours may be. Without one, only our side runs."""

    workload: str
    precision: str
    bar: float | None

    @property
    def name(self) -> str:
        return f"{self.workload}, {self.precision}"

    def trials(self, on_gpu: bool) -> list[Trial]:
        """Jobs that differ only in their precision share stock's trials."""
        others = [Side("stock", on_gpu), Side("mixed", on_gpu)] if self.bar else []
        return [Trial(self.workload, side) for side in (Side("ours", on_gpu, self.precision), *others)]

    def row(self, work: Work, passes: Mapping[str, Sequence[Measurement]]) -> Row:
        """Memory is that of each side's first pass, since stock has no other."""
        seconds = {side: median(each.seconds for each in found) for side, found in passes.items()}
        mib = {side: found[0].peak.allocated for side, found in passes.items()}
        if self.bar is None:
            timed, most_mib = row(f"long/{self.name}", work.unit, seconds, work.scale), MOST_MIB_FOR_LONG_TEXT
        else:
            timed = row(f"speed/{self.name}", work.unit, seconds, work.scale, stock=self.bar)
            most_mib = mib["stock"]
        return timed | {
            "mib": mib,
            "reserved_mib": {side: found[0].peak.reserved for side, found in passes.items()},
            "most_mib": most_mib,
            "memory_met": mib["ours"] < most_mib,
        }


JOBS = [
    Job("paragraphs", "float32", 4),
    Job("paragraphs", "float16", 6),
    Job("sentences", "float16", 7),
    Job("one sentence per call", "float16", 5),
    Job("a training step", "bfloat16", 6),
    Job("spacy-transformers", "float16", 4),
    Job("one long text", "float32", None),
]
REPEATED = {f"repeating {precision}": precision for precision in ("float32", "bfloat16")}
CHECKS = "closeness", *REPEATED


class Inputs:
    """Warming up takes the last of the texts, and everything else the first."""

    def __init__(self, texts: list[str], pipelines: Pipelines) -> None:
        self._pipelines, self._sizes = pipelines, DRY_SIZES if pipelines.dry_run else Sizes()
        sentences = list(dict.fromkeys(sentences_in(texts)))
        self._texts, self._sentences = map(shortened if pipelines.dry_run else list, (texts, sentences))

    def works(self) -> dict[str, Work]:
        pipelines, sizes = self._pipelines, self._sizes
        trf, n_warming = pipelines.en_core_web_trf, sizes.warming_texts
        warming, warming_sentences = self._texts[-n_warming:], self._sentences[-n_warming:]
        paragraphs = first_texts(self._texts[:-n_warming], sizes.paragraph_words)
        long = first_texts(self._texts[:-n_warming], sizes.long_text_words)
        sentences = first_texts(self._sentences[:-n_warming][: sizes.sentences], float("inf"))
        calls = Annotating(
            trf, warming_sentences[: sizes.warming_calls], sentences.strings[: sizes.calls], one_by_one=True
        )

        def per_word(workload: Workload, n_words: int) -> Work:
            return Work(workload, "µs a word", MICRO / n_words)

        return {
            "paragraphs": per_word(Annotating(trf, warming, paragraphs.strings), paragraphs.n_words),
            "sentences": per_word(Annotating(trf, warming_sentences, sentences.strings), sentences.n_words),
            "one sentence per call": Work(calls, "ms", MILLI),
            "a training step": Work(Training(pipelines, sizes.steps, sizes.step_words), "ms", MILLI),
            "spacy-transformers": per_word(
                Annotating(pipelines.roberta, warming, paragraphs.strings), paragraphs.n_words
            ),
            "one long text": per_word(
                Annotating(trf, [" ".join(warming)], [" ".join(long.strings)], one_by_one=True), long.n_words
            ),
        }

    def checks(self) -> dict[str, Callable[[], Row]]:
        training = Training(self._pipelines, self._sizes.repeated_steps, self._sizes.step_words)
        return {
            "closeness": partial(
                checks.closeness, self._pipelines, self._texts[: self._sizes.compared_texts]
            ),
            **{name: partial(checks.repeating, training, precision) for name, precision in REPEATED.items()},
        }
