"""Turns `Tokens` into Arrow arrays with a row for each text, and with the values that docs would have."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial

import numpy
import pyarrow
import pyarrow.compute
from spacy.attrs import (
    DEP,
    ENT_IOB,
    ENT_KB_ID,
    ENT_TYPE,
    HEAD,
    IDX,
    LEMMA,
    LENGTH,
    MORPH,
    ORTH,
    POS,
    SENT_START,
    SPACY,
    TAG,
)
from spacy.errors import Errors
from spacy.tokens import MorphAnalysis, Span

from ...arrays import count_true, offsets_of
from .columns import Attribute, Tokens
from .doc_vectors import doc_vectors
from .docs import IOB_INSIDE, IOB_START
from .spans import FoundSpans

_INTEGER, _STRING = pyarrow.int32(), pyarrow.string()
_BOUNDS = [("start", _INTEGER), ("end", _INTEGER)]
_SPAN = [*_BOUNDS, ("label", _STRING), ("text", _STRING), ("kb_id", _STRING)]
_STRINGS = {"words": ORTH, "lemmas": LEMMA, "pos": POS, "tags": TAG, "morphs": MORPH, "deps": DEP}
# Each column is a list of these, but for the categories.
_ITEMS = {
    **dict.fromkeys(_STRINGS, _STRING),
    **{"spaces": pyarrow.bool_(), "offsets": _INTEGER, "heads": _INTEGER, "vector": pyarrow.float32()},
    **{"sents": pyarrow.struct(_BOUNDS), "spans": pyarrow.struct([*_SPAN, ("key", _STRING)])},
    **dict.fromkeys(("ents", "noun_chunks"), pyarrow.struct(_SPAN)),
}


def type_of(column: str, categories: Sequence[str]) -> pyarrow.DataType:
    if column == "cats":
        return pyarrow.struct([(label, pyarrow.float64()) for label in categories])
    return pyarrow.list_(_ITEMS[column])


def to_arrays(tokens: Tokens, fields: Iterable[pyarrow.Field]) -> list[pyarrow.Array]:
    reader = _Reader(tokens)
    return [reader.read(field) for field in fields]


def _described(span: Span) -> tuple[object, ...]:
    return span.start_char, span.end_char, span.label_, span.text, span.kb_id_


class _Reader:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._offsets = tokens, tokens.offsets

    def read(self, field: pyarrow.Field) -> pyarrow.Array:
        if field.name in _STRINGS:
            attribute = _STRINGS[field.name]
            return self._by_token(self._strings(attribute, self._tokens.column(attribute)))
        method: Callable[[pyarrow.DataType], pyarrow.Array] = getattr(self, f"_{field.name}_column")
        return method(field.type)

    def _by_token(self, values: numpy.ndarray | pyarrow.Array) -> pyarrow.Array:
        return pyarrow.ListArray.from_arrays(self._offsets.astype("int32"), values)

    def _by_first_token(
        self, kind: pyarrow.ListType, firsts: numpy.ndarray, *values: object
    ) -> pyarrow.Array:
        """Lists of stretches, each in the text of its first token."""
        items = pyarrow.StructArray.from_arrays(values, fields=list(kind.value_type))
        return pyarrow.ListArray.from_arrays(firsts.searchsorted(self._offsets).astype("int32"), items)

    def _strings(self, attribute: Attribute, ids: numpy.ndarray) -> pyarrow.Array:
        vocab, encoded = self._tokens.vocab, pyarrow.compute.dictionary_encode(numpy.ascontiguousarray(ids))
        distinct = encoded.dictionary.to_numpy().tolist()
        if attribute == MORPH:
            strings = map(str, map(partial(MorphAnalysis.from_id, vocab), distinct))
        else:
            strings = map(vocab.strings.__getitem__, distinct)
        return pyarrow.array(list(strings), _STRING).take(encoded.indices)

    @cached_property
    def _starts(self) -> numpy.ndarray:
        return self._tokens.column(IDX).astype("int32")

    @cached_property
    def _is_first(self) -> numpy.ndarray:
        """Whether each token starts a text. It has one more item, which is true."""
        is_first = numpy.zeros(self._tokens.n_tokens + 1, bool)
        is_first[self._offsets] = True
        return is_first

    def _characters(
        self, firsts: numpy.ndarray, is_stop: numpy.ndarray
    ) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Where the stretches start and end that reach from each of these tokens up to the next stop."""
        stops = numpy.flatnonzero(is_stop)
        lasts = stops[stops.searchsorted(firsts, "right")] - 1
        return self._starts[firsts], self._ends(lasts)

    def _ends(self, tokens: numpy.ndarray) -> numpy.ndarray:
        return self._starts[tokens] + self._tokens.column(LENGTH)[tokens].astype("int32")

    def _spaces_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        return self._by_token(self._tokens.column(SPACY).astype(bool))

    def _offsets_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        return self._by_token(self._starts)

    def _heads_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        tokens = self._tokens
        places = numpy.arange(tokens.n_tokens) - self._offsets[:-1].repeat(tokens.lengths)
        return self._by_token((places + tokens.column(HEAD).view("int64")).astype("int32"))

    def _sents_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        tokens, is_first = self._tokens, self._is_first
        if tokens.has_docs and any("sents" in doc.user_hooks for doc in tokens.docs()):
            return pyarrow.array(
                [[_described(each)[:2] for each in doc.sents] for doc in tokens.docs()], kind
            )
        marks = tokens.column(SENT_START)
        n_marked = count_true((marks != 0) & ~is_first[:-1], self._offsets)
        if numpy.any((n_marked == 0) & (tokens.lengths > 1)):
            raise ValueError(Errors.E030)
        is_start = is_first | numpy.append(marks == 1, True)
        firsts = numpy.flatnonzero(is_start[:-1])
        return self._by_first_token(kind, firsts, *self._characters(firsts, is_start))

    def _ents_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        tokens = self._tokens
        iob, labels, kb_ids = tokens.columns([ENT_IOB, ENT_TYPE, ENT_KB_ID])
        is_start, is_inside = (iob == IOB_START) & (labels != 0), iob == IOB_INSIDE
        if numpy.any(is_inside & (self._is_first[:-1] | ~numpy.roll(is_start | is_inside, 1))):
            # spaCy has an error for an entity with no start.
            return pyarrow.array([list(map(_described, doc.ents)) for doc in tokens.docs()], kind)
        firsts = numpy.flatnonzero(is_start)
        starts, ends = self._characters(firsts, numpy.append(~is_inside, True))
        names = self._texts_between(tokens.texts_of(firsts), starts, ends)
        labels, kb_ids = self._strings(ENT_TYPE, labels[firsts]), self._strings(ENT_KB_ID, kb_ids[firsts])
        return self._by_first_token(kind, firsts, starts, ends, labels, names, kb_ids)

    def _texts_between(
        self, owners: numpy.ndarray, starts: numpy.ndarray, ends: numpy.ndarray
    ) -> pyarrow.Array:
        places = owners.tolist()
        texts = {place: self._tokens.text(place) for place in set(places)}
        bounds = zip(places, starts.tolist(), ends.tolist(), strict=True)
        return pyarrow.array([texts[place][i:j] for place, i, j in bounds], _STRING)

    def _cats_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        found = self._tokens.read_cats()
        if unknown := set().union(*found) - {field.name for field in kind}:
            raise ValueError(f"doc.cats has {min(unknown)!r}, which is no component's label")
        return pyarrow.array(found, kind)

    def _spans_column(self, kind: pyarrow.ListType) -> pyarrow.Array:
        tokens = self._tokens
        if tokens.has_docs:
            rows = [
                [(*_described(span), key) for key, group in doc.spans.items() for span in group]
                for doc in tokens.docs()
            ]
            return pyarrow.array(rows, kind)
        if not tokens.spans:
            return pyarrow.array([[]] * len(tokens), kind)
        groups = [self._span_items(kind, key, found) for key, found in tokens.spans.items()]
        owners = numpy.concatenate([found.owners for found in tokens.spans.values()])
        offsets = offsets_of(numpy.bincount(owners, minlength=len(tokens))).astype("int32")
        items = pyarrow.concat_arrays(groups).take(owners.argsort(kind="stable"))
        return pyarrow.ListArray.from_arrays(offsets, items)

    def _span_items(self, kind: pyarrow.ListType, key: str, found: FoundSpans) -> pyarrow.Array:
        text_starts = self._offsets[found.owners]
        starts, ends = self._starts[text_starts + found.starts], self._ends(text_starts + found.stops - 1)
        labels, names = pyarrow.array(found.labels, _STRING), self._texts_between(found.owners, starts, ends)
        kb_ids, keys = (pyarrow.repeat(pyarrow.scalar(each, _STRING), len(starts)) for each in ("", key))
        values = starts, ends, labels, names, kb_ids, keys
        return pyarrow.StructArray.from_arrays(values, fields=list(kind.value_type))

    def _noun_chunks_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        return pyarrow.array([list(map(_described, doc.noun_chunks)) for doc in self._tokens.docs()], kind)

    def _vector_column(self, kind: pyarrow.DataType) -> pyarrow.Array:
        values, widths = doc_vectors(self._tokens)
        return pyarrow.ListArray.from_arrays(offsets_of(widths).astype("int32"), pyarrow.array(values))
