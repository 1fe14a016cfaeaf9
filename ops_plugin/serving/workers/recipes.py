"""The form in which this package says how to make one of spaCy's objects again in another process."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


def set_attributes(instance: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(instance, name, value)


def get_attributes(instance: object, names: Iterable[str]) -> dict[str, object]:
    return {name: getattr(instance, name) for name in names}


def blank(cls: Any) -> Any:
    """An instance on which no constructor has run, since a subclass's may take any arguments."""
    return cls.__new__(cls)


def construct(cls: type, base: type[Any], *arguments: object) -> Any:
    """An instance of `cls`, on which only the constructor of `base` has run."""
    instance = blank(cls)
    base.__init__(instance, *arguments)
    return instance


class Recipe(NamedTuple):
    """`instance = build(cls, *arguments)`, and then `fill(instance, state)`.

    Whatever may lead back to the instance, as a user's callback or value may, must be in the state.
    """

    build: Callable[..., object] = blank
    arguments: tuple[object, ...] = ()
    fill: Callable[[Any, Any], None] = set_attributes
    state: object = {}
    # The instance's attributes that `build` makes anew.
    rebuilt: Iterable[str] = ()
