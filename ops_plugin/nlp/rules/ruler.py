"""What the three rulers share. We find their token patterns' matches, and spaCy applies them to each doc."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar

from spacy.matcher import Matcher
from spacy.tokens import Doc

from ...upstream.pattern_log import log_of, start_log
from ...upstream.spacy_internals import Component, has_match_hooks
from ..component import Finish
from ..tokens.columns import Tokens
from .caching import CachingStage
from .matching.batch_matcher import BatchMatcher, Match, MatchesByText, spacys_work

# After a change spaCy's matcher runs until this many tokens have come. It takes over twice as long on them as
# we take to compile the patterns, so a program that keeps changing its rules loses little.
_TOKENS_BEFORE_COMPILING = 4000
# The microseconds of a unit of `spacys_work`. It is set low, since our own cost varies with the patterns.
_WORK_COST = 0.02
# The work, for each token, of stopping a run to give spaCy docs.
_WORK_OF_DOCS = 26


class Patterns:
    """A matcher's patterns between one change and the next."""

    def __init__(self, ruler: "Ruler") -> None:
        log = log_of(ruler.matcher)
        assert log is not None
        self._matcher, self._log, self._version = ruler.matcher, log, log.version
        self.obstacle = (
            "its matcher has callbacks or greedy patterns" if has_match_hooks(ruler.matcher) else None
        )
        self.tokens_to_wait = _TOKENS_BEFORE_COMPILING

    def are_those_of(self, ruler: "Ruler") -> bool:
        return ruler.matcher is self._matcher and self._log.version == self._version

    @cached_property
    def compiled(self) -> BatchMatcher:
        self.tokens_to_wait = 0
        return BatchMatcher(self._matcher, self._log)


class Ruler(CachingStage[Patterns]):
    __slots__ = ()
    matcher: Matcher
    match: Callable[..., Sequence[object]]
    set_annotations: Callable[..., None]
    _patterns_class: ClassVar[type[Patterns]] = Patterns
    # With less of `spacys_work` than this, spaCy is quicker.
    _least_work: ClassVar[int]

    @classmethod
    def _adopt(cls, stock: Component) -> Component:
        ruler = super()._adopt(stock)
        assert isinstance(ruler, Ruler)
        start_log(ruler.matcher)
        if not ruler._obstacle():
            _ = ruler._checked_patterns.compiled
        return stock

    def clear(self) -> None:
        """The new matcher needs a log of its patterns even if the plugin is not active."""
        self._stock.clear()
        start_log(self.matcher)

    @property
    def _checked_patterns(self) -> Patterns:
        """For right after `_obstacle` has found none, which brings them up to date."""
        return self._unsaved.value or self._patterns_now()

    def _patterns_now(self) -> Patterns:
        """The matcher must have a log."""
        patterns = self._unsaved.value
        if patterns is None or not patterns.are_those_of(self):
            patterns = self._unsaved.value = self._patterns_class(self)
        return patterns

    def _has_patterns(self) -> bool:
        return len(self.matcher) > 0

    def _obstacle(self) -> str | None:
        if type(self.matcher) is not Matcher:
            return f"its matcher is a {type(self.matcher).__name__}"
        if not self._has_patterns():
            return "it has no patterns"
        if (log := log_of(self.matcher)) is None:
            return "its patterns were added before `activate`, and may have been edited since"
        if not log.is_complete:
            return "one of its patterns cannot be copied"
        return self._patterns_now().obstacle or super()._obstacle()

    def _spacys_work(self, n_tokens: int) -> int:
        log = log_of(self.matcher) if type(self.matcher) is Matcher else None
        return 0 if log is None else spacys_work(n_tokens, log.n_patterns)

    def _is_too_small(self, n_tokens: int) -> bool:
        return self._spacys_work(n_tokens) + _WORK_OF_DOCS * n_tokens < self._least_work

    def _spacys_cost(self, n_tokens: int) -> float:
        return _WORK_COST * self._spacys_work(n_tokens)

    def _takes(self, tokens: Tokens) -> bool:
        if not super()._takes(tokens) or tokens.vocab is not self.matcher.vocab:  # type: ignore[attr-defined]
            return False
        patterns = self._checked_patterns
        patterns.tokens_to_wait -= tokens.n_tokens
        return patterns.tokens_to_wait < 0

    def _version(self) -> object:
        return self._obstacle() or self._checked_patterns

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> Sequence[object]:
        """What spaCy's `match` gives, where the token patterns have these matches."""
        raise NotImplementedError

    def _unannotated(self, tokens: Tokens) -> set[int]:
        """The places of the texts that spaCy refuses to match."""
        return set()

    def _run(self, tokens: Tokens, batch_size: int) -> Finish | None:
        matcher, stock = self._checked_patterns.compiled, self._stock
        matches = matcher.find(tokens)
        by_text, left = MatchesByText(matches, tokens), matches.unfinished | self._unannotated(tokens)
        # `restore` may change this object's class before the last doc has gone out.
        in_spacys_order = self._in_spacys_order

        def finish(place: int, doc: Doc) -> Doc | None:
            if place in left:
                return stock.__call__(doc)
            try:
                found = by_text[place]
                if len(matcher.others):
                    found.update(matcher.others(doc, allow_missing=True))
                self.set_annotations(doc, in_spacys_order(doc, found))
            except Exception as error:
                return self.get_error_handler()(self.name, self, [doc], error)  # type: ignore[return-value]
            return doc

        return finish
