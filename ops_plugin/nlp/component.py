"""What every fast form of a component has in common."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model

from ..fusion.in_use import each_in_use
from ..fusion.record import is_fusable
from ..upstream.spacy_internals import Component
from .tokens.batch import Attribute, DocBatch
from .tokens.stream import DocStream, Intake, Output
from .training.memo import ExampleMemo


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
    # Whether its `finish_update` takes the fused step, whatever the class of its model.
    _steps_its_model = False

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


class FastStage(FastComponent):
    """A component that takes its docs in batches, and hands each batch whole to the next such component."""

    __slots__ = ()
    name: str
    # The token attributes that it may write. None means anything, so the next stage reads them afresh.
    _writes: ClassVar[Collection[Attribute] | None] = None
    # Whether spaCy's class takes docs one at a time, and so loses none of them when its input fails.
    _is_doc_by_doc: ClassVar[bool] = False
    # Whether its `__call__` takes a `Relay`, and whether it has anything to start one with.
    _takes_relay: ClassVar[bool] = False
    _starts_relay: ClassVar[bool] = False

    def _process(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
        """Annotates the docs, and deals with errors as spaCy's `pipe` does."""
        raise NotImplementedError

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> DocStream:
        if not isinstance(batch_size, int) or batch_size < 1:
            return self._stock.pipe(stream, batch_size=batch_size)
        intake = Intake(stream, batch_size, self._is_doc_by_doc)
        intake.announce(self)
        return DocStream(intake, partial(_run_stage, self, batch_size, intake.followers))

    def _handle_error(self, docs: list[Doc], error: Exception) -> Any:
        component: Any = self
        return component.get_error_handler()(self.name, self, docs, error)


def _run_stage(
    component: Any, batch_size: int, followers: Sequence[object], batches: Iterable[DocBatch]
) -> Output:
    for batch in batches:
        yield from each_in_use(component, _run_batch(component, batch, batch_size, followers))


def _run_batch(component: Any, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
    # `restore` may have given the component its own class back since the last batch.
    if isinstance(component, FastStage):
        yield from component._process(batch, batch_size, followers)
    else:
        yield from component.pipe(list(batch), batch_size=batch_size)


class FastTrainable(FastStage):
    __slots__ = ()
    model: Model
    vocab: Vocab
    cfg: dict[str, Any]

    @cached_property
    def _golds(self) -> ExampleMemo:
        return ExampleMemo()

    def _release(self) -> Component:
        vars(self).pop("_golds", None)
        return super()._release()

    def _obstacle(self) -> str | None:
        return None if is_fusable(self.model) else "its model is not fused"

    def _annotate(self, docs: list[Doc], batch_size: int) -> None:
        component: Any = self
        component.set_annotations(docs, component.predict(docs))

    def _annotate_batch(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> None:
        self._annotate(batch, batch_size)

    def _process(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
        try:
            self._annotate_batch(batch, batch_size, followers)
        except Exception as error:
            self._handle_error(list(batch), error)
        else:
            batch.settle(None if has_own_methods(self) else self._writes)
            yield batch


def has_own_methods(component: object) -> bool:
    """Whether the user has put functions on this very object, which could do anything to the docs."""
    attributes = getattr(component, "__dict__", ())
    return "predict" in attributes or "set_annotations" in attributes
