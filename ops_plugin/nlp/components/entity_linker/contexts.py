"""The sentences around each entity, as a batch of their own that is cut out of the docs' columns."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy
from spacy import attrs
from spacy.attrs import DEP, HEAD, SENT_START
from spacy.ml.models.entity_linker import span_maker_forward
from spacy.tokens import Doc, Span
from thinc.api import Model

from ....arrays import count_true, ranges
from ....ops.support.checks import I64
from ...host_ops import HOST_OPS
from ...tokens.columns import Tokens
from ...tokens.docs import Attribute, Columns, DocSource

# `Span.as_doc` may give a token other values of these than it has in its own doc.
_CHANGED_BY_CUTTING = {
    attrs.IDS[name]
    for name in ("IDX", "SENT_START", "HEAD", "DEP", "ENT_IOB", "ENT_TYPE", "ENT_ID", "ENT_KB_ID")
}


class Context(NamedTuple):
    """Tokens are numbered within their doc."""

    place: int
    start: int
    stop: int
    # The tokens whose vectors the model pools. They are the sentence of the first entity in the context.
    pooled_start: int
    pooled_stop: int


class Contexts:
    """The distinct contexts of a batch's entities, and the number of each entity's."""

    def __init__(self, tokens: Tokens, n_sents: int, span_maker: Model) -> None:
        self._docs, self._n_sents, self._span_maker = tokens.docs(), n_sents, span_maker
        self._keeps_sentences = _keep_their_sentences(tokens) & (span_maker.attrs["n_sents"] == 0)
        self.distinct: list[Context] = []
        self.of_entities: list[int] = []

    def add(self, place: int, sentences: Sequence[Span], entities: Sequence[Span]) -> None:
        """Takes those of one doc."""
        bounds = [*(sentence.start for sentence in sentences), sentences[-1].end]
        starts, numbers = [entity.start for entity in entities], dict[tuple[int, int], int]()
        for entity in entities:
            first, last = bisect_right(bounds, entity.start) - 1, bisect_right(bounds, entity.end - 1) - 1
            start = bounds[max(first - self._n_sents, 0)]
            stop = bounds[min(last + self._n_sents + 1, len(sentences))]
            if (start, stop) not in numbers:
                numbers[start, stop] = len(self.distinct)
                if self._keeps_sentences[place]:
                    pooled = bisect_right(bounds, starts[bisect_right(starts, start - 1)])
                    self.distinct.append(Context(place, start, stop, *bounds[pooled - 1 : pooled + 1]))
                else:
                    self.distinct.append(self._ask_span_maker(place, start, stop))
            self.of_entities.append(numbers[start, stop])

    def _ask_span_maker(self, place: int, start: int, stop: int) -> Context:
        on_host: Any = SimpleNamespace(ops=HOST_OPS, attrs=self._span_maker.attrs)
        spans = span_maker_forward(on_host, [_cut_out(self._docs[place], start, stop)], False)[0]
        return Context(place, start, stop, *(spans.data[0] + start).tolist())


def _keep_their_sentences(tokens: Tokens) -> numpy.ndarray:
    """For each doc, whether `as_doc` is sure to leave its sentences as they are.

    It derives them from the parse. That is harmless if there is none, or if each sentence is one whole tree.
    """
    marks, heads, labels = tokens.columns([SENT_START, HEAD, DEP])
    heads, offsets, is_start = heads.view(I64), tokens.offsets, numpy.append(marks == 1, True)
    is_start[offsets] = True
    sentences = is_start[:-1].cumsum() - 1
    n_roots = numpy.bincount(sentences[heads == 0], minlength=sentences[-1] + 1)
    is_in_tree = (sentences.take(numpy.arange(len(heads)) + heads, mode="clip") == sentences) & (labels != 0)

    def in_no_token(is_true: numpy.ndarray) -> numpy.ndarray:
        return count_true(is_true, offsets) == 0

    return in_no_token((heads != 0) | (labels != 0)) | in_no_token(~is_in_tree | (n_roots[sentences] != 1))


def _cut_out(doc: Doc, start: int, stop: int) -> Doc:
    """A span with no vector of its own would add up those of its tokens, with a launch for each."""
    return Span(doc, start, stop, vector=HOST_OPS.alloc1f(1), vector_norm=0.0).as_doc()


class ContextSource:
    """Contexts as the source of `Tokens`. They become docs only if the encoder reads what cutting changes."""

    def __init__(self, whole: Tokens, contexts: Sequence[Context]) -> None:
        self._whole, self._contexts = whole, contexts
        places, starts, stops, *pooled = numpy.array(contexts, I64).T
        self.lengths, self.vocabs = stops - starts, whole.vocabs
        # Each token's number in the whole batch, and each context's pooled tokens within it.
        self.rows = ranges(whole.offsets[places] + starts, self.lengths)
        self.pooled = numpy.array(pooled).T - starts[:, None]

    @cached_property
    def _docs(self) -> list[Doc]:
        docs = self._whole.docs()
        return [_cut_out(docs[each.place], each.start, each.stop) for each in self._contexts]

    def read(self, attributes: Sequence[Attribute]) -> Columns:
        if not _CHANGED_BY_CUTTING.isdisjoint(attributes):
            return DocSource(self._docs).read(attributes)
        columns = self._whole.columns(attributes)
        return {attribute: column[self.rows] for attribute, column in zip(attributes, columns, strict=True)}

    def text(self, place: int) -> str:
        return self._docs[place].text

    def docs(self) -> Sequence[Doc]:
        return self._docs
