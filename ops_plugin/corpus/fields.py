"""Chooses the column or field that holds the text."""

import reprlib
from collections.abc import Sequence

from .errors import InputError

DEFAULT_FIELD = "text"

_SHORT = reprlib.Repr()
_SHORT.maxlist, _SHORT.maxstring = 30, 60


def matching_names(names: Sequence[str], field: str | None) -> list[str]:
    """Those that are spelled just as `field` is, or else those that differ in letter case."""
    wanted = (field or DEFAULT_FIELD).strip().casefold()
    exact = [name for name in names if name == field]
    return exact or [name for name in names if name.strip().casefold() == wanted]


def choose_field(names: Sequence[str], field: str | None, origin: str, noun: str, advice: str = "") -> str:
    """`advice` is for when no name matches."""
    matches, wanted = matching_names(names, field), field or DEFAULT_FIELD
    if not matches:
        found = _SHORT.repr([name for name in names if name])
        raise InputError(f"{origin}: no {wanted!r} {noun} among {found}. Name one with --field.{advice}")
    if len(matches) > 1:
        advice = "Name one with --field, in its own letter case." if len(set(matches)) > 1 else "Rename one."
        raise InputError(f"{origin}: several {noun}s could be {wanted!r}: {matches}. {advice}")
    return matches[0]
