"""The commands and their arguments. Each imports its work when it runs, so that --help is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..corpus.errors import InputError
from ..corpus.reading import Source
from ..device.cuda.advice import pip_command
from .options import DEFAULT_CPU_SECONDS, Options
from .terminal import plain_warnings, print_to_stderr, stdout_to_stderr
from .texts import DEFAULT_MAX_WORDS
from .user_code import import_code

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Code = Annotated[
    Path | None,
    typer.Option("--code", "-c", help="A Python file that registers the pipeline's custom components."),
]
Field = Annotated[
    str | None, typer.Option(help="The column or JSON field that holds the texts. Default: text.")
]
Format = Annotated[
    str | None, typer.Option(help="As a file's name would end: csv, jsonl.gz. Default: its own name's.")
]
Encoding = Annotated[str, typer.Option(help="The texts' encoding, such as cp1252.")]
Precision = Annotated[str, typer.Option(help="For the plugin: float32, tf32, float16 or bfloat16.")]


class Device(str, Enum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"
    emulator = "emulator"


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
            help="A file of text, JSON, CSV, TSV, Parquet or .spacy, perhaps compressed; a folder; or - for "
            "standard input. Default: a sample."
        ),
    ] = None,
    code: Code = None,
    field: Field = None,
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
    precision: Precision = "float32",
    train: Annotated[
        bool, typer.Option("--train", help="Also compare a few steps of training. Saves nothing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    format: Format = None,
    encoding: Encoding = "utf-8",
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
def annotate(
    pipeline: Annotated[str, typer.Argument(help="A spaCy package or folder.")],
    input: Annotated[
        Path, typer.Argument(help="A file of Parquet, JSON Lines, CSV or text, or a folder of them.")
    ],
    output: Annotated[Path, typer.Argument(help="A folder for the Parquet files.")],
    field: Field = None,
    format: Format = None,
    encoding: Encoding = "utf-8",
    columns: Annotated[
        str | None, typer.Option(help="Such as lemmas,ents. Default: all that the pipeline sets.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="Goes before the name of each column that is added.")] = "",
    workers: Annotated[
        int, typer.Option(min=1, help="Processes. They share a card, or spread over the visible ones.")
    ] = 1,
    device: Annotated[
        Device, typer.Option(help="With auto, it warns and takes the CPU if there is no GPU.")
    ] = Device.auto,
    precision: Precision = "float32",
    code: Code = None,
) -> None:
    """Annotate a corpus into a folder of Parquet files. If it is cut off, run it again and it resumes."""
    with _running_user_code():
        if missing := [name for name in ("pyarrow", "filelock") if find_spec(name) is None]:
            raise InputError(f"annotate needs the `arrow` extra. Run: {pip_command('install', *missing)}")
        from .annotate import Loader, run_annotate

        chosen = None if columns is None else [name.strip() for name in columns.split(",")]
        loader = Loader(pipeline, device.value, precision, code)
        summary = run_annotate(
            loader, Source(input, field, format, encoding), output, chosen, prefix, workers
        )
    print(summary)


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
