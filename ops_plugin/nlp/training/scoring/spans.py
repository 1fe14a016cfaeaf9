"""The scores of sentences and span groups, as `Scorer.score_spans`, and of entities, as `get_ner_prf`.

Spans are few beside tokens, so these are loops. They are quick because they make no object of any token.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from spacy.attrs import ENT_IOB, SENT_START
from spacy.scorer import PRFScore
from spacy.tokens import Doc, Span

from .claims import Scores, report_by_kind, report_overall, total_of
from .comparison import Comparison

# A span's label, its first token and the one after its last, as its side numbers them.
_Extent = tuple[str, int, int]


def _extents(spans: Iterable[Span], doc_start: int) -> list[_Extent]:
    return [(span.label_, doc_start + span.start, doc_start + span.end) for span in spans]


def _pairs(comparison: Comparison) -> Iterator[tuple[Doc, int, Doc, int]]:
    """Each predicted doc and the number of its first token, and the same for its gold doc."""
    predicted, gold = comparison.predicted, comparison.gold
    starts, gold_starts = predicted.doc_starts[:-1].tolist(), gold.doc_starts[:-1].tolist()
    return zip(predicted.docs, starts, gold.docs, gold_starts, strict=True)


def _without_spacing(text: str) -> str:
    return text.lower().strip().replace(" ", "")


def _over_gold(comparison: Comparison, extents: list[_Extent], may_overlap: bool) -> set[_Extent]:
    """Predicted spans as runs of gold tokens. Those that no such run spells are dropped, and not counted.

    Unless spans may overlap, a gold token goes to the first one that it fits.
    """
    found, taken = set(), set[int]()
    for label, start, end in extents:
        under = comparison.gold_under(start, end)
        if not may_overlap and not taken.isdisjoint(under):
            under = [token for token in under if token not in taken]
        if not under:
            continue
        first, last = under[0], under[-1]
        text, gold_text = comparison.predicted.text(start, end), comparison.gold.text(first, last + 1)
        if text == gold_text or _without_spacing(text) == _without_spacing(gold_text):
            found.add((label, first, last + 1))
            taken.update(under)
    return found


def score_sentences(comparison: Comparison) -> Scores:
    counts = PRFScore()
    for doc, start, gold, gold_start in _pairs(comparison):
        if gold.has_annotation(SENT_START):
            sentences = _extents(doc.sents, start) if doc.has_annotation(SENT_START) else []
            found = _over_gold(comparison, sentences, may_overlap=False)
            counts.score_set(found, set(_extents(gold.sents, gold_start)))
    return report_overall("sents", counts)


def _span_groups(comparison: Comparison, key: str) -> Iterator[tuple[list[_Extent], set[_Extent]]]:
    """The predicted and the gold spans of each example whose gold doc has this group."""
    for doc, start, gold, gold_start in _pairs(comparison):
        if key in gold.spans:
            yield _extents(doc.spans.get(key, ()), start), set(_extents(gold.spans[key], gold_start))


def score_labelled_spans(comparison: Comparison, key: str, may_overlap: bool) -> Scores:
    by_label: dict[str, PRFScore] = {}
    for spans, gold in _span_groups(comparison, key):
        # A label is reported even if all its spans are dropped.
        for label, _, _ in (*gold, *spans):
            if label not in by_label:
                by_label[label] = PRFScore()
        found = _over_gold(comparison, spans, may_overlap)
        for label, _, _ in found & gold:
            by_label[label].tp += 1
        for label, _, _ in found - gold:
            by_label[label].fp += 1
        for label, _, _ in gold - found:
            by_label[label].fn += 1
    return _report_labelled(f"spans_{key}", by_label)


def score_unlabelled_spans(comparison: Comparison, key: str, may_overlap: bool) -> Scores:
    counts = PRFScore()
    for spans, gold in _span_groups(comparison, key):
        found = _over_gold(comparison, spans, may_overlap)
        counts.score_set({extent[1:] for extent in found}, {extent[1:] for extent in gold})
    return report_overall(f"spans_{key}", counts)


def score_entities(comparison: Comparison) -> Scores:
    """An entity that lies over no gold token, or over one whose annotation is unknown, is not counted."""
    by_label = defaultdict[str, PRFScore](PRFScore)
    is_known = (comparison.gold.column(ENT_IOB) != 0).tolist()
    for doc, doc_start, gold, gold_start in _pairs(comparison):
        if not gold.has_annotation(ENT_IOB):
            continue
        unfound = set(_extents(gold.ents, gold_start))
        for label, start, end in _extents(doc.ents, doc_start):
            counts, under = by_label[label], comparison.gold_under(start, end)
            if not under or not all(is_known[under[0] : under[-1] + 1]):
                continue
            if (extent := (label, under[0], under[-1] + 1)) in unfound:
                unfound.remove(extent)
                counts.tp += 1
            else:
                counts.fp += 1
        for label, _, _ in unfound:
            by_label[label].fn += 1
    return _report_labelled("ents", by_label)


def _report_labelled(prefix: str, by_label: dict[str, PRFScore]) -> Scores:
    overall = total_of(by_label)
    return report_overall(prefix, overall) | report_by_kind(f"{prefix}_per_type", by_label, overall)
