"""The commands and their arguments. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated

import typer

from .errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def cuda_ops() -> None:
    """Tools for the thinc-cuda-ops backend."""


@app.command()
def compare(
    pipeline: Annotated[
        str | None,
        typer.Argument(help="A spaCy package or folder. Default: a small one, trained on the spot."),
    ] = None,
    texts: Annotated[
        Path | None,
        typer.Argument(help="A text per line, JSON Lines with a 'text' field, or .spacy. Default: a sample."),
    ] = None,
    train: Annotated[
        bool, typer.Option("--train", help="Also compare a few steps of training. Saves nothing.")
    ] = False,
) -> None:
    """Run a pipeline on the CPU, on stock CuPy and on this plugin, and print speed and agreement."""
    from .compare import run_comparison

    try:
        run_comparison(pipeline, texts, train)
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    gpu_id: Annotated[int | None, typer.Option(help="The card to check. Default: the first.")] = None,
    warm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PIPELINE", help="Compile this pipeline's kernels into the cache. May be repeated."
        ),
    ] = None,
) -> None:
    """Check the driver, card and libraries, and run a kernel. Exits with 1 if something needs mending."""
    from .doctor import run_doctor

    raise typer.Exit(run_doctor(as_json, gpu_id, warm or ()))
