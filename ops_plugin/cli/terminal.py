"""Keeps a user's texts and code from disturbing the terminal, or the command's own output."""

import os
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache

_STDOUT, _STDERR = 1, 2
_REMEMBERED_WARNINGS = 256


def harmless(text: str) -> str:
    """The text on one line, with control characters and other invisible ones as escapes such as \\x1b."""
    return "".join(
        character
        if character.isprintable() or unicodedata.category(character) == "Zs"
        else character.encode("unicode_escape").decode()
        for character in text
    )


def print_to_stderr(message: str) -> None:
    print(*map(harmless, message.split("\n")), sep="\n", file=sys.stderr)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """The descriptor moves as well as `sys.stdout`, since child processes and C libraries write to that."""
    original = sys.stdout
    original.flush()
    saved_descriptor = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        original.flush()
        os.dup2(saved_descriptor, _STDOUT)
        os.close(saved_descriptor)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning once, although every copy of a pipeline gives it again."""
    show_once = lru_cache(_REMEMBERED_WARNINGS)(print_to_stderr)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: show_once(f"Warning: {message}")
        yield
