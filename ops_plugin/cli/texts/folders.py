"""List the files of a folder."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import InputError

# These are hidden files, and what Office, editors, macOS and Windows leave beside a user's own.
_SKIPPED_NAMES = (".*", "~$*", "*~", "__macosx", "icon\r", "thumbs.db", "desktop.ini")


def files_beneath(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """The files of the folder and its subfolders, in the order of their names."""
    visited = set() if visited is None else visited
    # A link may lead back to a folder that has been listed.
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        for name in sorted(path.name for path in folder.iterdir()):
            path = folder / name
            if _is_skipped(path):
                continue
            if path.is_dir():
                yield from files_beneath(path, visited)
            else:
                yield path
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None


def _is_skipped(path: Path) -> bool:
    if any(fnmatchcase(path.name.lower(), pattern) for pattern in _SKIPPED_NAMES):
        return True
    # Opening a named pipe would wait for ever.
    return path.is_fifo() or path.is_socket()
