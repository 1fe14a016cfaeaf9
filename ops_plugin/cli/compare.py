"""`cuda-ops compare`: run each side, then print speed and agreement."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from ..device.cuda import gpu
from ..device.emulator.host_compiler import compiler_problem
from .agreement import Agreement, measure_agreement
from .annotate import Run, annotate
from .errors import InputError
from .sample import sample_texts, train_sample_pipeline
from .sides import choose_sides
from .texts import read_texts
from .train import EMULATOR_WORK, GPU_WORK, Training, label, train

# One copy of the sample is too little work to time a GPU.
_SAMPLE_COPIES_ON_GPU = 100


def run_comparison(pipeline: str | None, texts_path: Path | None, with_training: bool = False) -> None:
    console = Console(markup=False, highlight=False)
    problem = gpu.problem()
    if texts_path:
        texts = read_texts(texts_path).texts
    else:
        texts = sample_texts() * (1 if problem else _SAMPLE_COPIES_ON_GPU)

    if problem and (missing := compiler_problem()):
        raise InputError(f"there is no GPU to compare with: {problem}. {missing}.")
    if problem:
        console.print(f"No GPU: {problem}.", soft_wrap=True)
        console.print("The kernels run on the CPU emulator, which shows agreement but not speed.")
    else:
        console.print(f"GPU: {gpu.card_name()}")

    # Redrawing takes time from the run that is being timed, so it is rare.
    stderr = Console(stderr=True)
    progress = Progress(console=stderr, transient=True, refresh_per_second=2, disable=not stderr.is_terminal)
    with TemporaryDirectory() as scratch, progress:
        if pipeline is None:
            train_sample_pipeline(progress).to_disk(scratch)
        source = scratch if pipeline is None else pipeline
        sides, trainings = choose_sides(has_gpu=not problem), []
        runs = [annotate(side, source, texts, progress) for side in sides]
        if with_training:
            work = EMULATOR_WORK if problem else GPU_WORK
            labelled = label(sides[0], source, texts, work)
            trainings = [train(side, source, labelled, work, progress) for side in sides]

    console.print(f"Pipeline: {pipeline or 'a small one, trained on the built-in sample'}", soft_wrap=True)
    console.print(
        f"Texts: {len(texts):,} ({runs[0].n_words:,} words) from {texts_path or 'the built-in sample'}",
        soft_wrap=True,
    )
    console.print(_annotation_table(runs))
    if trainings:
        console.print(_training_table(trainings))


def _speed(words_per_second: float | None) -> str:
    return "not timed" if words_per_second is None else f"{words_per_second:,.0f}"


def _training_table(trainings: Sequence[Training]) -> Table:
    table = Table("", caption="Training on the pipeline's own annotations")
    for training in trainings:
        table.add_column(training.side.name, justify="right")
    table.add_row("Words trained per second", *(_speed(training.words_per_second) for training in trainings))
    table.add_row("Same weights twice", *("yes" if training.repeats else "no" for training in trainings))
    return table


def _annotation_table(runs: Sequence[Run]) -> Table:
    reference, *others = runs
    table = Table("", caption=f"%: the same as on the {reference.side.name}")
    for run in runs:
        table.add_column(run.side.name, justify="right")
    speeds = [_speed(run.words_per_second) for run in runs]
    table.add_row("Words per second", *speeds, end_section=True)

    agreements = [measure_agreement(reference.annotations, run.annotations) for run in others]
    for kind in dict.fromkeys(kind for agreement in agreements for kind in agreement):
        count = sum(len(annotations[kind]) for annotations in reference.annotations)
        table.add_row(kind, f"{count:,}", *(format_share(agreement.get(kind)) for agreement in agreements))
    return table


def format_share(agreement: Agreement | None) -> str:
    if agreement is None:
        return "none"
    # Rounded down, so that 100.00% means no difference at all.
    return f"{10_000 * agreement.same // agreement.total / 100:.2f}%"
