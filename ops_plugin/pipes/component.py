"""What every fast form of a component has in common."""

from typing import Any

from spacy.vocab import Vocab
from thinc.api import Model

from ..fusion.record import is_fusable
from .spacy_internals import Component


class FastComponent:
    """The first base of a fast form, whose last base is the class of spaCy's that it stands in for.

    The names here are private, so that they cannot clash with those of spaCy or of its users.
    """

    __slots__ = ()
    # What `explain` says of the component when nothing stands in the way.
    _summary = "works on whole batches"
    # What `explain` calls spaCy's way.
    _fallback = "its own methods"
    # Whether spaCy's way is so much slower that `accelerate` warns of an obstacle.
    _warns = False

    @property
    def _stock(self) -> Any:
        """This component as spaCy's class, whose methods take over wherever ours do not apply."""
        return super()

    @classmethod
    def _adopt(cls, stock: Component) -> Component:
        """Makes spaCy's component one of ours. It stays the same object wherever Python allows that."""
        stock.__class__ = cls  # type: ignore[assignment]
        return stock

    def _release(self) -> Component:
        """Undoes `_adopt`."""
        component: Any = self
        component.__class__ = type(self).__bases__[-1]
        return component

    def _obstacle(self) -> str | None:
        """Why spaCy's own code runs just now. It may change from one batch to the next."""
        return None


class FastTrainable(FastComponent):
    __slots__ = ()
    model: Model
    name: str
    vocab: Vocab
    cfg: dict[str, Any]

    def _obstacle(self) -> str | None:
        return None if is_fusable(self.model) else "its model is not fused"
