"""Replaces attributes of upstream's modules and classes, and undoes that without harm to others' wrappers."""

import threading
from collections.abc import Callable
from functools import wraps
from types import FunctionType, ModuleType
from typing import Any

Owner = ModuleType | type
Wrapper = Callable[[Any], object]


class _Rebinding:
    """Whoever wraps `bound` keeps hold of it. So where it can, it hands each use on to `_value`."""

    def __init__(self, owner: Owner, name: str, wrapper: Wrapper, can_pass_through: bool) -> None:
        self.owner, self.name, self.beneath = owner, name, vars(owner)[name]
        self.use(wrapper)
        self.bound = self._forwarder() if can_pass_through else self._value

    def use(self, wrapper: Wrapper | None) -> None:
        """With None, it passes straight through."""
        self._value: Any = wrapper(self.beneath) if wrapper else self.beneath
        self.wrapper = wrapper

    def _forwarder(self) -> object:
        if isinstance(self._value, property):
            return property(lambda x: self._value.__get__(x), lambda x, new: self._value.__set__(x, new))
        if isinstance(self._value, classmethod):
            return classmethod(lambda cls, /, *args, **kw: self._value.__get__(None, cls)(*args, **kw))
        if isinstance(self._value, FunctionType):
            return wraps(self.beneath)(lambda *args, **kw: self._value(*args, **kw))
        return self._value

    def is_gone(self) -> bool:
        """Whether somebody has put back what was there before. Anything else counts as a wrapper of ours."""
        found = vars(self.owner).get(self.name)
        return found is self.beneath or is_upstreams_function(self.owner, self.name)

    def take_off(self) -> bool:
        """False if it is beneath a wrapper that is not the plugin's."""
        if vars(self.owner).get(self.name) is self.bound:
            setattr(self.owner, self.name, self.beneath)
        for above in _IN_PLACE:
            if above.beneath is self.bound and (above.owner, above.name) == (self.owner, self.name):
                above.beneath = self.beneath
                above.use(above.wrapper)
                return True
        return self.is_gone()


# Oldest first. One that was undone stays here for as long as another's wrapper covers it.
_IN_PLACE: list[_Rebinding] = []
_LOCK = threading.RLock()


def _take_off_undone() -> None:
    for rebinding in _IN_PLACE[::-1]:
        if rebinding.wrapper is None and rebinding.take_off():
            _IN_PLACE.remove(rebinding)


def is_upstreams_function(owner: Owner, name: str) -> bool:
    """Whether nobody has wrapped or replaced it. A wrapper can take its name, but not its globals."""
    module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    return getattr(vars(owner).get(name), "__globals__", {}).get("__name__") == module


class Rebindings:
    """Replaced attributes that are put back together. Sets that share a name may go in any order."""

    def __init__(self) -> None:
        self._mine: dict[tuple[Owner, str], _Rebinding] = {}

    def replace(self, owner: Owner, name: str, value: object) -> None:
        """Binds that very value, which therefore cannot pass through. A second call changes nothing."""
        self._bind(owner, name, lambda beneath: value, can_pass_through=False)

    def wrap(self, owner: Owner, name: str, wrapper: Wrapper) -> None:
        """Binds `wrapper(what is there)`. A second call takes the first one's place, so none pile up."""
        self._bind(owner, name, wrapper, can_pass_through=True)

    def _bind(self, owner: Owner, name: str, wrapper: Wrapper, can_pass_through: bool) -> None:
        if name not in vars(owner):
            raise AttributeError(f"{owner.__name__} has no {name!r}: this version is not supported")
        with _LOCK:
            if old := self._mine.get((owner, name)):
                if not old.is_gone():
                    return old.use(wrapper)
                old.use(None)
            _take_off_undone()
            new = self._mine[owner, name] = _Rebinding(owner, name, wrapper, can_pass_through)
            _IN_PLACE.append(new)
            setattr(owner, name, new.bound)

    def undo(self) -> None:
        with _LOCK:
            # Each step can be repeated, so that a second call can finish an interrupted one.
            for rebinding in self._mine.values():
                rebinding.use(None)
            self._mine.clear()
            _take_off_undone()


# `deactivate` undoes both sets. When `activate` moves to another device, it undoes only the first.
WHILE_ACTIVE = Rebindings()
WHILE_INSTALLED = Rebindings()
