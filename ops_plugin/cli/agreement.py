"""How far two runs over the same texts gave the same annotations, and where they did not."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy
from spacy.tokens import Doc, Span, Token

from .results import Agreement, Difference, Example, Likeness

_MOST_EXAMPLES = 3
_MOST_DIFFERENCES = 3
_EXCERPT_CHARACTERS = 160
_ANNOTATED_CHARACTERS = 40

# Its start, end and label. The offsets are those of characters, since a component may merge tokens.
Annotation = tuple[int, int, str]
# Arrays are smaller than tuples, and give the garbage collector nothing to visit while later runs are timed.
_ANNOTATION_DTYPE = numpy.dtype([("start", "int64"), ("end", "int64"), ("label", object)])


def _on_token(token: Token, label: str) -> Annotation:
    return token.idx, token.idx + len(token), label


def _on_span(span: Span, label: str) -> Annotation:
    return span.start_char, span.end_char, label


def _arcs(doc: Doc) -> Iterator[Annotation]:
    for token in doc:
        if token.dep:
            yield _on_token(token, f'{token.dep_} of "{token.head.text}" at {token.head.idx}')


def _sentences(doc: Doc) -> Iterator[Annotation]:
    # spaCy counts any one-token Doc as split into sentences, whatever the pipeline.
    if len(doc) > 1 and doc.has_annotation("SENT_START"):
        yield from (_on_span(span, "a sentence") for span in doc.sents)


def _entities(doc: Doc) -> Iterator[Annotation]:
    for span in doc.ents:
        yield _on_span(span, f"{span.label_} ({span.kb_id_})" if span.kb_id else span.label_)


def _spans(doc: Doc) -> Iterator[Annotation]:
    for key, group in doc.spans.items():
        yield from (_on_span(span, f"{span.label_} in {key}") for span in group)


def _top_category(doc: Doc) -> Iterator[Annotation]:
    if doc.cats:
        yield 0, len(doc.text), str(max(doc.cats, key=doc.cats.__getitem__))


def _likely_categories(doc: Doc) -> Iterator[Annotation]:
    """Where several labels can apply, the top one says nothing of the others."""
    return ((0, len(doc.text), str(label)) for label, score in doc.cats.items() if score > 0.5)


_KINDS: dict[str, Callable[[Doc], Iterable[Annotation]]] = {
    "Tags": lambda doc: (_on_token(token, token.tag_) for token in doc if token.tag),
    "Parts of speech": lambda doc: (_on_token(token, token.pos_) for token in doc if token.pos),
    "Morphology": lambda doc: (_on_token(token, str(token.morph)) for token in doc if token.has_morph()),
    "Lemmas": lambda doc: (_on_token(token, token.lemma_) for token in doc if token.lemma),
    "Arcs": _arcs,
    "Sentences": _sentences,
    "Entities": _entities,
    "Spans": _spans,
    "Top categories": _top_category,
    "Categories over 0.5": _likely_categories,
}


@dataclass(frozen=True)
class Annotated:
    """What is compared of a Doc. Unlike the Doc, it holds no GPU memory."""

    text: str
    arrays: dict[str, numpy.ndarray]

    def of_kind(self, kind: str) -> set[Annotation]:
        return set(self.arrays[kind].tolist())


def collect_annotations(doc: Doc) -> Annotated:
    return Annotated(doc.text, {kind: _as_array(find(doc)) for kind, find in _KINDS.items()})


def _as_array(annotations: Iterable[Annotation]) -> numpy.ndarray:
    distinct = {(start, end, sys.intern(label)) for start, end, label in annotations}
    return numpy.array(list(distinct), _ANNOTATION_DTYPE)


def count_annotations(docs: Sequence[Annotated]) -> dict[str, int]:
    counts = {kind: sum(len(doc.arrays[kind]) for doc in docs) for kind in _KINDS}
    return {kind: count for kind, count in counts.items() if count}


def measure_agreement(cpu: Sequence[Annotated], other: Sequence[Annotated]) -> dict[str, Agreement]:
    """It covers each kind of annotation that either run made."""
    same, total = dict.fromkeys(_KINDS, 0), dict.fromkeys(_KINDS, 0)
    for cpu_doc, other_doc in zip(cpu, other, strict=True):
        for kind in _KINDS:
            expected, found = cpu_doc.of_kind(kind), other_doc.of_kind(kind)
            same[kind] += len(expected & found)
            total[kind] += max(len(expected), len(found))
    return {kind: Agreement(same[kind], total[kind]) for kind in _KINDS if total[kind]}


def measure_likeness(
    cpu: Sequence[Annotated], other: Sequence[Annotated], origins: Sequence[str]
) -> Likeness:
    differing = [
        place
        for place, (cpu_doc, other_doc) in enumerate(zip(cpu, other, strict=True))
        if any(cpu_doc.of_kind(kind) != other_doc.of_kind(kind) for kind in _KINDS)
    ]
    examples = [_example(cpu[i], other[i], origins[i]) for i in differing[:_MOST_EXAMPLES]]
    return Likeness(measure_agreement(cpu, other), len(differing), examples)


def _example(cpu: Annotated, other: Annotated, origin: str) -> Example:
    differences = list(islice(_differences(cpu, other), _MOST_DIFFERENCES))
    start = max(differences[0].start - _EXCERPT_CHARACTERS // 2, 0)
    excerpt = ("..." if start else "") + _shortened(cpu.text[start:], _EXCERPT_CHARACTERS)
    return Example(origin, excerpt, differences)


def _differences(cpu: Annotated, other: Annotated) -> Iterator[Difference]:
    """In the order of the text."""
    places = {
        (start, end, kind) for kind in _KINDS for start, end, _ in cpu.of_kind(kind) ^ other.of_kind(kind)
    }
    for start, end, kind in sorted(places):
        cpu_labels, labels = (_labels_at(doc.of_kind(kind), start, end) for doc in (cpu, other))
        excerpt = _shortened(cpu.text[start:end], _ANNOTATED_CHARACTERS)
        yield Difference(kind, start, end, excerpt, cpu_labels, labels)


def _labels_at(annotations: Iterable[Annotation], start: int, end: int) -> list[str]:
    return sorted(label for *place, label in annotations if place == [start, end])


def _shortened(text: str, most_characters: int) -> str:
    return text if len(text) <= most_characters else text[:most_characters] + "..."
