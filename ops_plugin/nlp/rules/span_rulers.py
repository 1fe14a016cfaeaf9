"""The entity ruler and the span ruler. spaCy matches their phrases, at one lookup for each token."""

from collections.abc import Collection, Sequence

import numpy
import spacy.pipeline
from spacy.attrs import DEP, ENT_ID, ENT_IOB, ENT_KB_ID, ENT_TYPE, LEMMA, MORPH, POS, TAG
from spacy.matcher import PhraseMatcher
from spacy.tokens import Doc, Span

from ...upstream.private_state import phrases_of
from ...upstream.spacy_internals import attributes_tested_by, span_ruler_labels
from ..tokens.columns import Attribute, Tokens
from .matching.batch_matcher import Match
from .ruler import Ruler

# spaCy refuses to match a doc that has none of one of these, if a pattern tests it.
_REQUIRED_IF_TESTED = {TAG, POS, MORPH, LEMMA, DEP}


class _SpanRuler(Ruler):
    __slots__ = ()
    phrase_matcher: PhraseMatcher
    _least_work, _works_on_docs = 8000, True

    def _has_patterns(self) -> bool:
        return len(self.matcher) + len(self.phrase_matcher) > 0

    def _unannotated(self, tokens: Tokens) -> set[int]:
        places = set[int]()
        for column in tokens.columns(list(_REQUIRED_IF_TESTED & attributes_tested_by(self.matcher))):
            filled = tokens.lengths.nonzero()[0]
            places.update(filled[numpy.maximum.reduceat(column, tokens.offsets[filled]) == 0].tolist())
        return places


class EntityRuler(_SpanRuler, spacy.pipeline.EntityRuler):  # type: ignore[misc]
    _restated_methods = "match", "set_annotations"

    def _changed_on_docs(self) -> Collection[Attribute]:
        has_callbacks = any(phrases_of(self.phrase_matcher).callbacks.values())
        return () if has_callbacks else (ENT_IOB, ENT_TYPE, ENT_ID, ENT_KB_ID)

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> Sequence[object]:
        """The longest come first, and then the earliest. Only spaCy can order labels on the same tokens."""
        matches.update(self.phrase_matcher(doc))  # type: ignore[arg-type]
        ordered = sorted(matches, key=lambda match: (match[1] - match[2], match[1]))
        has_ties = len({match[1:] for match in ordered}) < len(ordered)
        return self.match(doc) if has_ties and _is_a_tie_chosen(doc, ordered, self.overwrite) else ordered


def _is_a_tie_chosen(doc: Doc, ordered: list[Match], overwrite: bool) -> bool:
    """Whether some tokens with several labels become an entity, and are not hidden by a longer match."""
    taken: set[int] = set()
    for i, (_, start, end) in enumerate(ordered):
        if start in taken or end - 1 in taken:
            continue
        if not overwrite and any(token.ent_type for token in doc[start:end]):
            continue
        if i + 1 < len(ordered) and ordered[i + 1][1:] == (start, end):
            return True
        taken.update(range(start, end))
    return False


class SpanRuler(_SpanRuler, spacy.pipeline.SpanRuler):  # type: ignore[misc]
    _restated_methods = ("match",)

    def _in_spacys_order(self, doc: Doc, matches: set[Match]) -> Sequence[object]:
        matches.update(self.phrase_matcher(doc))  # type: ignore[arg-type]
        labels = span_ruler_labels(self)
        return sorted(
            {
                Span(doc, start, end, labels[key]["label"], span_id=labels[key]["id"])
                for key, start, end in matches
            }
        )
