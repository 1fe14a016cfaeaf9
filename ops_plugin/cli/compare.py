"""`cuda-ops compare`: run each side, then print speed and agreement."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from ..device import gpu
from .agreement import Agreement, measure_agreement
from .annotate import Run, annotate
from .sample import sample_texts, train_sample_pipeline
from .sides import choose_sides
from .texts import read_texts

# One copy of the sample is too little work to time a GPU.
_SAMPLE_COPIES_ON_GPU = 100


def run_comparison(pipeline: str | None, texts_path: Path | None) -> None:
    console = Console(markup=False, highlight=False)
    problem = gpu.problem()
    if texts_path:
        texts = read_texts(texts_path)
    else:
        texts = sample_texts() * (1 if problem else _SAMPLE_COPIES_ON_GPU)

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
        runs = [annotate(side, source, texts, progress) for side in choose_sides(has_gpu=not problem)]

    console.print(f"Pipeline: {pipeline or 'a small one, trained on the built-in sample'}", soft_wrap=True)
    console.print(
        f"Texts: {len(texts):,} ({runs[0].n_words:,} words) from {texts_path or 'the built-in sample'}",
        soft_wrap=True,
    )
    console.print(_annotation_table(runs))


def _annotation_table(runs: Sequence[Run]) -> Table:
    reference, *others = runs
    table = Table("", caption=f"%: the same as on the {reference.side.name}")
    for run in runs:
        table.add_column(run.side.name, justify="right")
    speeds = ["not timed" if run.words_per_second is None else f"{run.words_per_second:,.0f}" for run in runs]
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
