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
) -> None:
    """Run a pipeline on the CPU, on stock CuPy and on this plugin, and print speed and agreement."""
    from .compare import run_comparison

    try:
        run_comparison(pipeline, texts)
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
