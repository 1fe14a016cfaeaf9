"""Imports the file that `--code` names, and says where in it an error arose."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..corpus.errors import InputError

# spaCy's own commands give the file this name.
_MODULE_NAME = "python_code"


def import_code(path: Path) -> None:
    """Runs the file as spaCy's `--code` does, so that it registers its components and functions."""
    if not path.is_file() or path.suffix != ".py":
        cause = "is not a .py file" if path.exists() else "does not exist"
        raise InputError(f"--code takes one Python file, and {path} {cause}.")
    from spacy.util import import_file

    try:
        import_file(_MODULE_NAME, path)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot import {path}: {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    """The error's type and message, and then the lines of the user's file that led to it."""
    return "\n".join([f"{type(error).__name__}: {error}", *_user_lines(error)])


@contextmanager
def reporting_failure(work: str) -> Iterator[None]:
    """Turns an error into a message. That has a whole traceback unless the user's file is at fault."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        lines = [f"{work} failed: {describe_error(error)}"]
        if not _user_lines(error):
            lines.append("".join(traceback.format_exception(error)).rstrip())
        raise InputError("\n".join(lines)) from error


def _user_lines(error: BaseException) -> list[str]:
    frames = (
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == _MODULE_NAME
    )
    lines = "".join(traceback.StackSummary.extract(frames).format()).splitlines()
    # spaCy reports a component's KeyError as E109, "Did you forget to call initialize()?".
    if not lines and error.__cause__ and _user_lines(error.__cause__):
        return f"It was caused by {describe_error(error.__cause__)}".split("\n")
    return lines
