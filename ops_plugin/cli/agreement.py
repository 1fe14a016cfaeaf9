"""How far two runs over the same texts gave the same annotations."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy
from spacy.tokens import Doc

# Each annotation is told by character offsets, since a component may merge tokens.
_KINDS: dict[str, Callable[[Doc], Iterable[Hashable]]] = {
    "Tags": lambda doc: ((token.idx, token.tag) for token in doc if token.tag),
    "Parts of speech": lambda doc: ((token.idx, token.pos) for token in doc if token.pos),
    "Morphology": lambda doc: ((token.idx, str(token.morph)) for token in doc if token.has_morph()),
    "Lemmas": lambda doc: ((token.idx, token.lemma) for token in doc if token.lemma),
    "Arcs": lambda doc: ((token.idx, token.head.idx, token.dep) for token in doc if token.dep),
    "Sentences": lambda doc: (
        (span.start_char, span.end_char) for span in (doc.sents if _has_sentences(doc) else ())
    ),
    "Entities": lambda doc: ((span.start_char, span.end_char, span.label, span.kb_id) for span in doc.ents),
    "Spans": lambda doc: (
        (key, span.start_char, span.end_char, span.label) for key in doc.spans for span in doc.spans[key]
    ),
    "Top categories": lambda doc: [max(doc.cats, key=doc.cats.__getitem__)] if doc.cats else [],
}

# For each kind, a hash per annotation: far smaller than the Doc, and it holds no GPU memory.
Annotations = dict[str, numpy.ndarray]


@dataclass(frozen=True)
class Agreement:
    same: int
    total: int  # per text, the count of whichever run has more, so both missing and extra ones count


def collect_annotations(doc: Doc) -> Annotations:
    return {
        kind: numpy.unique(numpy.fromiter(map(hash, find(doc)), dtype="int64"))
        for kind, find in _KINDS.items()
    }


def measure_agreement(reference: Sequence[Annotations], other: Sequence[Annotations]) -> dict[str, Agreement]:
    """The agreement for each kind of annotation that either run made."""
    agreement = {}
    for kind in _KINDS:
        pairs = [(left[kind], right[kind]) for left, right in zip(reference, other, strict=True)]
        if total := sum(max(len(left), len(right)) for left, right in pairs):
            same = sum(len(numpy.intersect1d(left, right, assume_unique=True)) for left, right in pairs)
            agreement[kind] = Agreement(same, total)
    return agreement


def _has_sentences(doc: Doc) -> bool:
    # spaCy counts any one-token Doc as split into sentences, whatever the pipeline.
    return len(doc) > 1 and doc.has_annotation("SENT_START")
