"""What the rule components share: a cache that is never saved, and a way round for tiny docs."""

from collections.abc import Collection
from typing import ClassVar, Generic

from spacy.tokens import Doc

from ...upstream.spacy_internals import Component
from ..component import Cached, Unsaved
from ..runner.bases import RuleStage
from ..tokens.columns import Attribute, Tokens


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
        """Whether spaCy's loop is done with so few tokens before our arrays are set up."""
        raise NotImplementedError

    def _likely_writes(self, n_tokens: int) -> Collection[Attribute]:
        return () if self._is_too_small(n_tokens) else self._usual_writes

    def _takes(self, tokens: Tokens) -> bool:
        return not self._is_too_small(tokens.n_tokens) and super()._takes(tokens)

    def __call__(self, doc: Doc) -> Doc | None:
        if isinstance(doc, Doc) and self._is_too_small(len(doc)):
            return self._stock.__call__(doc)
        return super().__call__(doc)
