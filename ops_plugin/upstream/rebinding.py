"""Replaces attributes of upstream's modules and classes, in a way that can be undone."""

import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

Owner = ModuleType | type


class Rebindings:
    """Replaced attributes, with what it takes to put them back."""

    def __init__(self) -> None:
        self._originals: dict[tuple[Owner, str], object] = {}
        self._lock = threading.Lock()

    def replace(self, owner: Owner, name: str, value: object) -> None:
        self.wrap(owner, name, lambda original: value)

    def wrap(self, owner: Owner, name: str, wrapper: Callable[[Any], object]) -> None:
        """Bind `name` to `wrapper(original)`. A second call replaces the first, so wrappers never pile up."""
        if name not in vars(owner):
            raise AttributeError(f"{owner.__name__} has no {name!r}: this version is not supported")
        with self._lock:
            original = self._originals.setdefault((owner, name), vars(owner)[name])
            setattr(owner, name, wrapper(original))

    def undo(self) -> None:
        with self._lock:
            # Each entry stays until all are back, so that a second call can finish an interrupted one.
            for (owner, name), original in self._originals.items():
                setattr(owner, name, original)
            self._originals.clear()


# Every rebinding that `deactivate` undoes.
WHILE_ACTIVE = Rebindings()
