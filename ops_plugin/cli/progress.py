"""The progress bar of `compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress

from .passes import Advance


def make_progress() -> Progress:
    stderr = Console(stderr=True)
    # Redrawing takes time from the run that is being timed, so it is rare.
    return Progress(console=stderr, transient=True, refresh_per_second=2, disable=not stderr.is_terminal)


@contextmanager
def showing(progress: Progress, description: str, total: int | None = None) -> Iterator[Advance]:
    task = progress.add_task(description, total=total)
    try:
        yield partial(progress.advance, task)
    finally:
        progress.remove_task(task)
