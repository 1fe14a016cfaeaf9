"""Whether the upstream files that a fast form restates are still ones that it was checked against.

spaCy ships its Cython sources too. A version number would say less: most releases leave these files alone.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# For each file, the digests of the versions that our tests have passed on.
CHECKED = Path(__file__).with_name("checked_sources.json")


def digest(path: Path) -> str:
    # Reading as text evens out the line endings of wheels built on Windows.
    return hashlib.sha256(path.read_text(encoding="utf-8").encode()).hexdigest()[:16]


def installed_path(name: str) -> Path:
    """A file of another package than spaCy is named as package:path. Finding it imports nothing."""
    package, _, path = name.rpartition(":")
    spec = find_spec(package or "spacy")
    if spec is None or spec.origin is None:
        raise FileNotFoundError(name)
    return Path(spec.origin).parent / path


@cache
def _checked_digests() -> dict[str, list[str]]:
    return json.loads(CHECKED.read_text(encoding="utf-8"))


@cache
def is_checked(name: str) -> bool:
    try:
        return digest(installed_path(name)) in _checked_digests()[name]
    except (OSError, UnicodeDecodeError):
        return False


def changed_sources(names: Iterable[str]) -> list[str]:
    return [name for name in names if not is_checked(name)]
