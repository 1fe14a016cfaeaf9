"""What the rule components share: a cache that is never saved, and a way round for small jobs."""

from collections.abc import Collection
from typing import ClassVar, Generic

from spacy.tokens import Doc

from ...upstream.spacy_internals import Component
from ..component import Cached, Unsaved
from ..runner.bases import RuleStage
from ..tokens.columns import Attribute, Tokens

# The microseconds that it takes to set a batch up, to check and write each doc, and for each token.
_BATCH_COST, _DOC_COST, _TOKEN_COST = 100, 12, 0.2


def _cost_of_columns(n_tokens: int, n_docs: int) -> float:
    return _BATCH_COST + _DOC_COST * n_docs + _TOKEN_COST * n_tokens


class CachingStage(RuleStage, Generic[Cached]):
    __slots__ = ()
    # The columns that it writes in the published pipelines, if it needs no docs there.
    _usual_writes: ClassVar[Collection[Attribute]] = ()

    @property
    def _unsaved(self) -> Unsaved[Cached]:
        attributes = vars(self)
        return attributes.get("_ops_plugin_cache") or attributes.setdefault("_ops_plugin_cache", Unsaved())

    def _release(self) -> Component:
        vars(self).pop("_ops_plugin_cache", None)
        return super()._release()

    def _is_too_small(self, n_tokens: int) -> bool:
        """Whether spaCy's loop is quicker on so few tokens, even if a run must stop to make docs for it."""
        raise NotImplementedError

    def _spacys_cost(self, n_tokens: int) -> float:
        """Roughly the microseconds that spaCy's loop takes."""
        raise NotImplementedError

    def _pays_on_docs(self, n_tokens: int, n_docs: int) -> bool:
        return self._spacys_cost(n_tokens) > _cost_of_columns(n_tokens, n_docs)

    def _likely_writes(self, n_tokens: int) -> Collection[Attribute]:
        return () if self._is_too_small(n_tokens) else self._usual_writes

    def _takes(self, tokens: Tokens) -> bool:
        return not self._is_too_small(tokens.n_tokens) and super()._takes(tokens)

    def __call__(self, doc: Doc) -> Doc | None:
        if isinstance(doc, Doc) and not self._pays_on_docs(len(doc), 1):
            return self._stock.__call__(doc)
        return super().__call__(doc)
