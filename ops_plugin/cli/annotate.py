"""`cuda-ops annotate`: how a worker loads the pipeline, and what the user sees of the job."""

import sys
import warnings
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from ..corpus.errors import InputError
from ..corpus.files import files_beneath
from ..corpus.job import HOW_TO_RESUME, Progress, run_job
from ..corpus.parts import digest_of
from ..corpus.reading import Source
from ..corpus.worker import Task
from .terminal import harmless, plain_warnings, print_to_stderr
from .user_code import import_code

if TYPE_CHECKING:
    from spacy.language import Language

_SECONDS_BETWEEN_LINES = 30
_INTERRUPTED = 130


class Loader(NamedTuple):
    pipeline: str
    device: str
    precision: str
    code: Path | None

    def load(self, worker: int) -> tuple["Language", str]:
        from ..acceleration import accelerate
        from .sides import load_without_plugin_hooks

        self._set_up(worker)
        with plain_warnings():
            if worker:
                warnings.simplefilter("ignore")
            nlp = load_without_plugin_hooks(self.pipeline)
            # On the CPU, the tokenizer and the rules still gain.
            warnings.filterwarnings("ignore", "accelerate has no effect on models")
            accelerate(nlp, precision=self.precision)
        files = [*files_beneath(Path(nlp.path or self.pipeline), set()), *filter(None, [self.code])]
        return nlp, digest_of(path for path in files if path.suffix != ".pyc")

    @cache  # noqa: B019  A worker has one loader, and sets up once however often it loads.
    def _set_up(self, worker: int) -> None:
        from thinc.api import require_cpu

        from ..acceleration import check_precision
        from ..activation import activate, deactivate
        from ..device.cuda import gpu

        if self.code:
            import_code(self.code)
        try:
            check_precision(self.precision)
            problem = gpu.problem() if self.device in ("auto", "gpu") else None
            if self.device == "cpu" or (problem and self.device == "auto"):
                # The user's file may have switched the plugin on.
                deactivate()
                require_cpu()
            else:
                on_card = self.device != "emulator" and not problem
                activate(self.device, worker % gpu.count_cards() if on_card else None)
        except (ValueError, RuntimeError) as error:
            raise InputError(str(error)) from None
        if problem and not worker:
            print_to_stderr(f"Warning: the job runs on the CPU: {problem}")


def run_annotate(
    loader: Loader, source: Source, output: Path, columns: Sequence[str] | None, prefix: str, n_workers: int
) -> str:
    """Gives the summary."""
    task, line = Task(loader.load, columns, prefix, output), _ProgressLine()
    try:
        line.show("Reading the input, and loading the pipeline")
        done = run_job(source, task, n_workers, {"--precision": loader.precision}, line.report, line.warn)
    except KeyboardInterrupt:
        line.warn(f"Stopped. {HOW_TO_RESUME}")
        raise typer.Exit(_INTERRUPTED) from None
    except OSError as error:
        raise InputError(f"cannot write to {output}: {error}. {HOW_TO_RESUME}") from None
    finally:
        line.show("")
    return "\n".join(map(harmless, _summary(done, output, prefix)))


def _summary(done: Progress, output: Path, prefix: str) -> list[str]:
    lines = [f"{output} has all {done.n_rows:,} rows."]
    if done.n_resumed:
        lines.append(f"Earlier runs made {done.n_resumed:,} of them.")
    if done.n_annotated:
        lines.append(
            f"Annotated {done.n_words:,} words in {done.seconds:,.1f} s, {_rate(done)}, "
            f"after {done.seconds_to_start:,.1f} s to start."
        )
    if done.n_errors:
        example = f" One is in {done.first_error}" if done.first_error else ""
        lines.append(f"Rows with a cause in the column {prefix}error: {done.n_errors:,}.{example}")
    return lines


def _rate(progress: Progress) -> str:
    return f"{progress.n_words / progress.seconds:,.0f} words a second"


class _ProgressLine:
    """A terminal has one line that changes. A log gets a new one now and then."""

    def __init__(self) -> None:
        self._is_terminal, self._next_seconds = sys.stderr.isatty(), 0.0

    def show(self, text: str) -> None:
        if self._is_terminal:
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.show("")
        print_to_stderr(message)

    def report(self, progress: Progress) -> None:
        n_done = progress.n_resumed + progress.n_annotated
        text = f"{n_done:,} of {progress.n_rows:,} rows"
        if progress.n_annotated:
            left = timedelta(
                seconds=round(progress.seconds * (progress.n_rows - n_done) / progress.n_annotated)
            )
            text += f", {_rate(progress)}, {left} left"
        self.show(text)
        if not self._is_terminal and progress.seconds >= self._next_seconds:
            self._next_seconds = progress.seconds + _SECONDS_BETWEEN_LINES
            print_to_stderr(text)
