"""The entity ruler and the span ruler. We find their token patterns' matches, and spaCy makes the spans."""

from functools import partial
from typing import Any

import numpy
import spacy.pipeline
from spacy.attrs import ENT_ID, ENT_IOB, ENT_KB_ID, ENT_TYPE
from spacy.language import Language
from spacy.matcher import Matcher, PhraseMatcher
from spacy.tokens import Doc, Span
from spacy.vocab import Vocab

from ...upstream.spacy_internals import span_ruler_labels
from ..tokens.batch import DocBatch
from ..tokens.columns import places_of
from .matching.batch_matcher import BatchMatcher, matcher_obstacle
from .rule_component import FastRuler, Remainder

# A matcher's key, and where in its doc the match starts and ends.
Match = tuple[int, int, int]


class _SpanRuler(FastRuler[BatchMatcher]):
    __slots__ = ()
    nlp: Language
    matcher: Matcher
    phrase_matcher: PhraseMatcher

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> list[Any] | None:
        """What spaCy's `match` gives. None if that depends on the order in which spaCy finds the matches."""
        raise NotImplementedError

    def _vocabulary(self) -> Vocab:
        return self.nlp.vocab

    def _obstacle(self) -> str | None:
        if not len(self.matcher) and not len(self.phrase_matcher):
            return "it has no patterns"
        return super()._obstacle() or matcher_obstacle(self.matcher)

    def _batch_matcher(self) -> BatchMatcher:
        matcher = self._prepared.value
        if matcher is None or not matcher.stands_for(self.matcher):
            matcher = self._prepared.value = BatchMatcher(self.matcher)
        return matcher

    def _annotate(self, docs: DocBatch) -> Remainder:
        matcher = self._batch_matcher()
        if len(self.matcher) and not matcher.is_worth_it(docs):
            return self._leave_to_spacy(docs, range(len(docs)))
        found, unannotated = _matches_by_doc(matcher, docs), matcher.unannotated(docs)
        remainder: Remainder = {place: partial(self._finish, matches) for place, matches in enumerate(found)}
        return remainder | self._leave_to_spacy(docs, unannotated)

    def _finish(self, matches: set[Match], doc: Doc) -> Doc:
        component: Any = self
        try:
            # The phrase matcher takes one lookup for each token, however many phrases it has.
            matches.update(self.phrase_matcher(doc))  # type: ignore[arg-type]
            ordered = self._in_spacys_order(doc, matches)
            component.set_annotations(doc, component.match(doc) if ordered is None else ordered)
        except Exception as error:
            return self._handle_error([doc], error)
        return doc


def _matches_by_doc(matcher: BatchMatcher, docs: DocBatch) -> list[set[Match]]:
    by_doc: list[set[Match]] = [set() for _ in docs]
    rules, starts, ends = matcher.find(docs)
    keys = numpy.array(matcher.keys, "uint64")[rules].tolist()
    for key, place, start, length in zip(
        keys, *places_of(docs, starts), (ends - starts).tolist(), strict=True
    ):
        by_doc[place].add((key, start, start + length))
    return by_doc


class EntityRuler(_SpanRuler, spacy.pipeline.EntityRuler):
    _writes = ENT_IOB, ENT_TYPE, ENT_ID, ENT_KB_ID
    _restated_methods = "match", "set_annotations"

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> list[Match] | None:
        """The longest come first, and then the earliest. Among labels on the same tokens, chance decides."""
        ordered = sorted(matches, key=lambda match: (match[1] - match[2], match[1]))
        has_ties = len({match[1:] for match in ordered}) < len(ordered)
        return None if has_ties and self._is_a_tie_chosen(doc, ordered) else ordered

    def _is_a_tie_chosen(self, doc: Doc, ordered: list[Match]) -> bool:
        """Whether some tokens with several labels become an entity, and are not hidden by a longer match."""
        taken: set[int] = set()
        for i, (_, start, end) in enumerate(ordered):
            is_blocked = not self.overwrite and any(token.ent_type for token in doc[start:end])
            if is_blocked or start in taken or end - 1 in taken:
                continue
            if i + 1 < len(ordered) and ordered[i + 1][1:] == (start, end):
                return True
            taken.update(range(start, end))
        return False


class SpanRuler(_SpanRuler, spacy.pipeline.SpanRuler):
    # Its filters may be the user's own functions, which can do anything to a doc.
    _writes = None
    _restated_methods = ("match",)

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> list[Span]:
        labels = span_ruler_labels(self)
        return sorted(
            {
                Span(doc, start, end, labels[key]["label"], span_id=labels[key]["id"])
                for key, start, end in matches
            }
        )
