"""The two kinds of stage, each with spaCy's ways to call a component alone. Such a call is a run of one."""

from collections.abc import Collection, Iterable, Iterator
from typing import ClassVar

from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model

from ...fusion.record import is_fusable, kind_of
from ..component import Stage
from ..tokens.columns import Tokens
from .ahead import one_at_a_time, over_list
from .run import call_alone
from .streams import has_own, in_batches, is_batch_size, reader_of


class ModelStage(Stage):
    """A component with a model, which spaCy gives whole batches."""

    __slots__ = ()
    model: Model
    vocab: Vocab

    def __call__(self, doc: Doc) -> Doc | None:
        return call_alone(self, doc)

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        if not is_batch_size(batch_size):
            return self._stock.pipe(stream, batch_size=batch_size)
        return in_batches([self], reader_of(stream), batch_size)

    def _obstacle(self) -> str | None:
        return None if is_fusable(self.model) else "its model is not fused"

    def _takes(self, tokens: Tokens) -> bool:
        return self._runs_our_code()

    def _runs_our_code(self) -> bool:
        return not (has_own(self, "predict") or has_own(self, "set_annotations") or self._obstacle())

    def _may_retry(self, error: Exception) -> bool:
        """A layer that we do not know may have side effects, so it must see each batch once."""
        return super()._may_retry(error) and all(map(kind_of, self.model.walk()))


class RuleStage(Stage):
    """A component without a model, which spaCy gives one doc at a time."""

    __slots__ = ()
    # spaCy's methods that ours stand in for. If the user has replaced one on the object, spaCy's code runs.
    _restated_methods: ClassVar[Collection[str]] = ()

    def __call__(self, doc: Doc) -> Doc | None:
        return call_alone(self, doc)

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        if isinstance(stream, list | tuple) and is_batch_size(batch_size):
            return over_list([self], stream, batch_size)
        return one_at_a_time(self, stream)

    def _obstacle(self) -> str | None:
        replaced = [name for name in self._restated_methods if has_own(self, name)]
        return f"its method {replaced[0]} has been replaced" if replaced else None

    def _takes(self, tokens: Tokens) -> bool:
        """The second time that a doc comes, the rules must see what they did to it the first time."""
        return not (self._obstacle() or tokens.has_repeated_docs)
