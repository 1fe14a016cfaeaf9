"""Choose the column or field that holds the text."""

from collections.abc import Sequence

from ..errors import InputError

DEFAULT_FIELD = "text"
_MAX_NAMES_SHOWN = 30


def names_field(name: str, field: str | None) -> bool:
    """Whether a column's or field's name is the wanted one, in any letter case."""
    return name.strip().casefold() == (field or DEFAULT_FIELD).strip().casefold()


def choose_field(names: Sequence[str], field: str | None, origin: str, noun: str) -> str:
    """The name that is spelled just as `field` is, or else the only one that differs in letter case."""
    matches = [name for name in names if name == field] or [
        name for name in names if names_field(name, field)
    ]
    if len(matches) == 1:
        return matches[0]
    wanted = field or DEFAULT_FIELD
    if not matches:
        found = _listed([name for name in names if name])
        raise InputError(f"{origin}: no {wanted!r} {noun} ({noun}s found: {found}). Name one with --field.")
    advice = "Name one with --field, in its own letter case." if len(set(matches)) > 1 else "Rename one."
    raise InputError(f"{origin}: several {noun}s could be {wanted!r} ({_listed(matches)}). {advice}")


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name if len(name) <= 60 else f"{name[:60]}...") for name in names[:_MAX_NAMES_SHOWN]]
    if len(names) > len(shown):
        shown.append(f"and {len(names) - len(shown):,} more")
    return ", ".join(shown) or "none"
