"""What the components without a model share. spaCy runs them doc by doc, and reports errors that way."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from spacy.tokens import Doc
from spacy.vocab import Vocab

from ...upstream.pattern_log import start_log
from ...upstream.spacy_internals import Component
from ..component import FastStage
from ..tokens.batch import DocBatch, Relay
from ..tokens.columns import has_tokens, vocabularies_of
from ..tokens.stream import Output

# For each doc that is not yet done, by its place in the batch, what is left to do. That gives the doc.
Remainder = dict[int, Callable[[Doc], Any]]
Prepared = TypeVar("Prepared")


class Unsaved(Generic[Prepared]):
    """Holds what a component has worked out from its rules. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self.value: Prepared | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Unsaved, ()


class FastRules(FastStage, Generic[Prepared]):
    __slots__ = ()
    _is_doc_by_doc = _takes_relay = True
    # spaCy's methods that ours stand in for. If the user has replaced one on the object, spaCy's code runs.
    _restated_methods: ClassVar[Collection[str]] = ()
    # With fewer tokens than this, setting up the arrays takes longer than spaCy's loop.
    _fewest_tokens: ClassVar[int] = 0

    def _annotate(self, docs: DocBatch) -> Remainder:
        """Must not raise once it has written anything, since spaCy then runs on all the docs."""
        raise NotImplementedError

    def _vocabulary(self) -> Vocab | None:
        """The vocabulary that the docs must have, if it matters."""
        return None

    @property
    def _prepared(self) -> Unsaved[Prepared]:
        attributes = vars(self)
        return attributes.get("_unsaved") or attributes.setdefault("_unsaved", Unsaved())

    def _release(self) -> Component:
        vars(self).pop("_unsaved", None)
        return super()._release()

    def _obstacle(self) -> str | None:
        replaced = [name for name in self._restated_methods if name in vars(self)]
        return f"its method {replaced[0]} has been replaced" if replaced else None

    def _suits(self, docs: DocBatch) -> bool:
        if not has_tokens(docs) or sum(map(len, docs)) < self._fewest_tokens or self._obstacle():
            return False
        # The second time that a doc comes, the rules must see what they did to it the first time.
        are_distinct, vocab = len(set(map(id, docs))) == len(docs), self._vocabulary()
        return are_distinct and (vocab is None or vocabularies_of(docs) == [vocab])

    def _leave_to_spacy(self, docs: DocBatch, places: Collection[int]) -> Remainder:
        if places:
            docs.forget()
        return dict.fromkeys(places, self._stock.__call__)

    def _start(self, docs: DocBatch) -> Remainder:
        if self._suits(docs):
            try:
                return self._annotate(docs)
            except Exception:
                # A rule, a doc or a user's getter is faulty, and the last can raise anything.
                # spaCy meets the same fault, and reports it for the doc that has it.
                pass
        return self._leave_to_spacy(docs, range(len(docs)))

    def __call__(self, doc: Doc, *, _relay: Relay | None = None) -> Doc:
        batch = _relay.take(doc) if _relay else DocBatch([doc])
        if remainder := self._start(batch):
            return remainder[0](doc)
        if _relay and self._writes is not None:
            _relay.hand_on(batch)
        return doc

    def _process(self, batch: DocBatch, batch_size: int, followers: Sequence[object]) -> Output:
        n_given, writes, handle_error = 0, self._writes, self._handle_error
        for place, finish in self._start(batch).items():
            doc, failure = batch[place], None
            try:
                if (result := finish(doc)) is doc:
                    continue
            except Exception as error:
                failure = error
            # The batch breaks up here. The docs before this one come out before its error does.
            yield from batch[n_given:place]
            n_given = place + 1
            if failure is not None:
                handle_error([doc], failure)
            else:
                yield result
        if n_given:
            yield from batch[n_given:]
        else:
            batch.settle(writes)
            yield batch


class FastRuler(FastRules[Prepared]):
    """A component with a Matcher, which needs a log of its patterns even if the plugin is not active."""

    __slots__ = ()

    @classmethod
    def _adopt(cls, stock: Component) -> Component:
        start_log(vars(stock)["matcher"])
        return super()._adopt(stock)

    def clear(self) -> None:
        self._stock.clear()
        start_log(vars(self)["matcher"])
