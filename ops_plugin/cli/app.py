"""The commands and their arguments. Each imports its work when it runs, so that --help is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ..corpus.errors import InputError
from .options import DEFAULT_CPU_SECONDS, Options
from .terminal import plain_warnings, print_to_stderr, stdout_to_stderr
from .texts import DEFAULT_MAX_WORDS
from .user_code import import_code

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Code = Annotated[
    Path | None,
    typer.Option("--code", "-c", help="A Python file that registers the pipeline's custom components."),
]


@app.callback()
def cuda_ops() -> None:
    """Tools for the thinc-cuda-ops backend. --version prints its version."""


@contextmanager
def _running_user_code() -> Iterator[None]:
    """Keeps standard output for the command's result, and exits with the message of an `InputError`."""
    try:
        with stdout_to_stderr(), plain_warnings():
            yield
    except InputError as error:
        print_to_stderr(f"Error: {error}")
        raise typer.Exit(1) from None


@app.command()
def compare(
    pipeline: Annotated[
        str | None,
        typer.Argument(help="A spaCy package or folder. Default: a small one, trained on the spot."),
    ] = None,
    texts: Annotated[
        Path | None,
        typer.Argument(
            help="A file of text, JSON, CSV, TSV or .spacy, perhaps compressed; a folder; or - for standard "
            "input. Default: a sample."
        ),
    ] = None,
    code: Code = None,
    field: Annotated[
        str | None, typer.Option(help="The column or JSON field that holds the texts. Default: text.")
    ] = None,
    max_words: Annotated[
        int, typer.Option(min=1, help="Stop reading after this many words.")
    ] = DEFAULT_MAX_WORDS,
    cpu_seconds: Annotated[
        int,
        typer.Option(
            min=0, help="The CPU, or the emulator, gets only the text that it can do in about this time."
        ),
    ] = DEFAULT_CPU_SECONDS,
    batch_size: Annotated[
        int | None,
        typer.Option("--batch-size", "-b", min=1, help="Texts in a batch. Default: the pipeline's own."),
    ] = None,
    precision: Annotated[
        str, typer.Option(help="For the plugin: float32, tf32, float16 or bfloat16.")
    ] = "float32",
    train: Annotated[
        bool, typer.Option("--train", help="Also compare a few steps of training. Saves nothing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    format: Annotated[
        str | None, typer.Option(help="As a file's name would end: csv, jsonl.gz. Default: its own name's.")
    ] = None,
    encoding: Annotated[str, typer.Option(help="The texts' encoding, such as cp1252.")] = "utf-8",
) -> None:
    """Run a pipeline on the CPU, on stock CuPy and on this plugin, and print speed and agreement."""
    from .compare import run_comparison
    from .printing import print_json, print_report

    options = Options(
        pipeline, texts, code, field, max_words, cpu_seconds, batch_size, precision, train, format, encoding
    )
    with _running_user_code():
        comparison = run_comparison(options)
    if as_json:
        print_json(comparison)
    else:
        print_report(comparison)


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
    code: Code = None,
) -> None:
    """Check the driver, card and libraries, and run a kernel. Exits with 1 if something needs mending."""
    from .doctor import run_doctor

    if code:
        with _running_user_code():
            import_code(code)
    raise typer.Exit(run_doctor(as_json, gpu_id, warm or ()))
