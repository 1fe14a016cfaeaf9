"""What every fast form of a component has in common, and what the runner asks of a stage."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc

from ..device.errors import is_out_of_memory
from ..upstream.spacy_internals import Component
from .tokens.columns import Attribute, Tokens

# Takes a text's place in its batch and its doc, and does the rest of what the component's `__call__` does.
Finish = Callable[[int, Doc], Doc | None]
ErrorHandler = Callable[[str, object, Sequence[Doc], Exception], object]
Cached = TypeVar("Cached")


class Unsaved(Generic[Cached]):
    """Holds what a component has worked out from its rules. A copy or a pickle of it is empty."""

    value: Cached | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Unsaved, ()


def is_doc_by_doc(component: object) -> bool:
    """spaCy gives a batch only to a component with a model."""
    return not isinstance(component, TrainablePipe)


class Stage:
    """The first base of a fast component, whose last base is the class of spaCy's that it stands in for.

    The names here are private, so that they cannot clash with those of spaCy or of its users.
    """

    __slots__ = ()
    name: str
    get_error_handler: Callable[[], ErrorHandler]
    # What `explain` says of the component when nothing stands in the way.
    _summary = "works on whole batches"
    # What `explain` calls spaCy's way.
    _fallback = "its own methods"
    # Whether spaCy's way is so much slower that `accelerate` warns of an obstacle.
    _warns = False
    # Whether it needs docs even when nothing stands in the way.
    _works_on_docs = False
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
        self.__class__ = type(self).__bases__[-1]
        return self  # type: ignore[return-value]

    def _obstacle(self) -> str | None:
        """Why spaCy's own code runs just now. It may change from one batch to the next."""
        return None

    def _takes(self, tokens: Tokens) -> bool:
        """Whether `_run` can annotate this batch, which has tokens and one vocabulary. It changes nothing."""
        return not self._obstacle()

    def _run(self, tokens: Tokens, batch_size: int) -> Finish | None:
        """Annotates the batch, and writes to it only once nothing more can fail.

        A stage that works doc by doc may return what is left to do on each doc.
        """
        raise NotImplementedError

    def _run_before(self, tokens: Tokens, batch_size: int, launch_next: Callable[[], None]) -> Finish | None:
        """`_run`, for a stage that can have the next one's replay launched before it waits for the card.

        If it changes its results after that, it must call `launch_next` again.
        """
        return self._run(tokens, batch_size)

    def _likely_writes(self, n_tokens: int) -> Collection[Attribute]:
        """For a stage that can work while the card does, its columns. Only speed depends on the answer."""
        return ()

    def _pays_on_docs(self, n_tokens: int, n_docs: int) -> bool:
        """For a stage that works doc by doc, whether columns are quicker even where docs exist anyway."""
        return True

    def _changed_on_docs(self) -> Collection[Attribute]:
        """All that the `Finish` of `_run` can change. With none named, it can change anything."""
        return ()

    def _version(self) -> object:
        """For a stage that works doc by doc, a value that stays equal for as long as its rules do."""
        return object()

    def _only_reads_examples(self) -> bool:
        """Whether its `update` is sure to leave the docs as they are, and to keep no example."""
        return False

    def _may_retry(self, error: Exception) -> bool:
        """Whether spaCy's class gets the batch after `_run` has raised this. If not, the error stands."""
        return not is_out_of_memory(error)

    def _report(self, docs: Sequence[Doc], error: Exception, is_call: bool) -> None:
        """Deals with an error that stands, as spaCy's `__call__` or `pipe` does."""
        self.get_error_handler()(self.name, self, docs, error)
