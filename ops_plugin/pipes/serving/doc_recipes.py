"""How to send docs and their parts. The parent builds every doc that the workers send, so the builders
here are the limit on how many workers are of use, and the sender does whatever it can for them."""

from collections.abc import Iterable
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy
from spacy.attrs import (
    DEP,
    ENT_ID,
    ENT_IOB,
    ENT_KB_ID,
    ENT_TYPE,
    HEAD,
    LEMMA,
    MORPH,
    NORM,
    ORTH,
    POS,
    SENT_START,
    SPACY,
    TAG,
)
from spacy.strings import StringStore
from spacy.tokens import Doc, Span, SpanGroup, Token
from spacy.vocab import Vocab

from . import private_state
from .private_state import DOC_CACHES, SPAN_CACHES, SPAN_FIELDS, SpanGroups
from .recipes import Recipe, blank, construct, get_attributes, set_attributes

_TEXTUAL = [DEP, NORM, LEMMA, TAG, MORPH, ENT_TYPE, ENT_ID, ENT_KB_ID]
_ANNOTATIONS = [*_TEXTUAL, HEAD, POS, ENT_IOB, SENT_START]
_SENT_START = -1
# A doc's table has a row for each of these, and a column for each token.
_ROWS = [SPACY, ORTH, *_ANNOTATIONS]
_FIRST_ANNOTATION = _ROWS.index(_ANNOTATIONS[0])
_TEXTUAL_ROWS = slice(_ROWS.index(ORTH), _FIRST_ANNOTATION + len(_TEXTUAL))
_DOC_DICTS = ("cats", "user_data", "user_hooks", "user_token_hooks", "user_span_hooks")

_read_span = attrgetter(*SPAN_FIELDS)


class NewStrings:
    """Finds the strings that one pickle has not carried yet. The receiver's store may lack any of them."""

    def __init__(self) -> None:
        self._carried: dict[StringStore, set[int]] = {}

    def among(self, store: StringStore, keys: Iterable[int]) -> list[str]:
        carried = self._carried.setdefault(store, set())
        new = set(keys) - carried
        carried |= new
        return _strings_of(store, new)


def _strings_of(store: Any, keys: Iterable[int]) -> list[str]:
    """An annotation may be any number, so some keys have no string."""
    return [store[key] for key in keys if key and key in store]


def _add_strings(vocab: Vocab, strings: list[str]) -> None:
    add = vocab.strings.add
    for string in strings:
        add(string)


def for_doc(new_strings: NewStrings, doc: Any) -> Recipe:
    table: Any = Doc.to_array(doc, _ROWS).T
    strings = new_strings.among(doc.vocab.strings, table[_TEXTUAL_ROWS].ravel().tolist())
    spaces, words = table[:_FIRST_ANNOTATION].tolist()
    annotations = table[_FIRST_ANNOTATION:]
    # Annotations that are all zero stay behind, since a new doc has those.
    is_used = annotations.any(axis=1)
    is_used[_SENT_START] = True
    names = list(compress(_ANNOTATIONS, is_used.tolist()))
    has_bare_tree = HEAD in names and DEP not in names and any(map(_has_children, doc))
    arguments = (
        doc.vocab,
        strings,
        words,
        bytes(spaces),
        names,
        annotations[is_used].tobytes(),
        has_bare_tree,
    )
    return Recipe(_build_doc, arguments, _fill_doc, (_doc_attributes(doc), doc.spans.data))


def _has_children(token: Token) -> bool:
    return bool(token.n_lefts or token.n_rights)


def _doc_attributes(doc: Any) -> dict[str, Any]:
    """Those that may differ from a new doc's."""
    attributes = {"tensor": doc.tensor, "has_unknown_spaces": doc.has_unknown_spaces}
    for name in _DOC_DICTS:
        if type(value := getattr(doc, name)) is not dict or value:
            attributes[name] = value
    if doc.sentiment:
        attributes["sentiment"] = doc.sentiment
    if doc.noun_chunks_iterator is not doc.vocab.get_noun_chunks:
        attributes["noun_chunks_iterator"] = doc.noun_chunks_iterator
    return attributes | _those_set(doc, DOC_CACHES)


def _those_set(instance: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(instance, name)) is not None}


def _build_doc(
    cls: type[Doc],
    vocab: Vocab,
    strings: list[str],
    words: Any,
    spaces: Any,
    names: Any,
    values: bytes,
    has_bare_tree: bool,
) -> Doc:
    _add_strings(vocab, strings)
    doc = blank(cls)
    Doc.__init__(doc, vocab, words, spaces)
    annotations: Any = numpy.ndarray((len(names), len(words)), numpy.uint64, values)
    Doc.from_array(doc, names, annotations.T)
    if has_bare_tree:
        _link_without_labels(doc)
    if HEAD in names:
        # Linking the tree has set the sentence starts from it, and they need not agree with it.
        Doc.from_array(doc, [SENT_START], annotations[_SENT_START])
    return doc


def _link_without_labels(doc: Doc) -> None:
    """`from_array` gives heads their children only if the arcs have labels, so they get some for a moment."""
    arcs: Any = Doc.to_array(doc, [HEAD, DEP])
    Doc.from_array(doc, [HEAD, DEP], arcs + numpy.array([0, DEP], numpy.uint64))
    Doc.from_array(doc, [DEP], arcs[:, 1])


def _fill_doc(doc: Doc, state: tuple[dict[str, Any], dict[str, SpanGroup]]) -> None:
    attributes, doc.spans.data = state
    set_attributes(doc, attributes)


def for_token(token: Token) -> Recipe:
    return Recipe(_build_token, (token.doc, token.i))


def _build_token(cls: type[Token], doc: Doc, i: int) -> Token:
    return Token.__new__(cls, doc.vocab, doc, i)  # type: ignore[call-arg]


def for_span(span: Span) -> Recipe:
    fields = _read_span(span)
    arguments = (span.doc, _strings_of_spans(span.doc, [fields]), fields)
    return Recipe(_build_span, arguments, state=_those_set(span, SPAN_CACHES))


def _strings_of_spans(doc: Doc, spans: list[tuple[int, ...]]) -> list[str]:
    return _strings_of(doc.vocab.strings, {key for fields in spans for key in fields[:3]})


def _build_span(cls: type[Span], doc: Doc, strings: list[str], fields: tuple[int, ...]) -> Span:
    _add_strings(doc.vocab, strings)
    # The constructor would check and compute the offsets, which retokenizing may have left as they were.
    span: Any = Span.__new__(cls, doc, 0, 0)  # type: ignore[call-arg]
    span.id, span.kb_id, span.label, span.start, span.end, span.start_char, span.end_char = fields
    return span


def for_group(group: Any) -> Recipe:
    try:
        spans = [_read_span(SpanGroup.__getitem__(group, i)) for i in range(SpanGroup.__len__(group))]
    except IndexError:
        spans = private_state.saved_spans(group)
    arguments = (group.doc, _strings_of_spans(group.doc, spans), spans)
    return Recipe(_build_group, arguments, state=get_attributes(group, ("name", "attrs")))


def _build_group(
    cls: type[SpanGroup], doc: Doc, strings: list[str], spans: list[tuple[int, ...]]
) -> SpanGroup:
    _add_strings(doc.vocab, strings)
    group = blank(cls)
    SpanGroup.__init__(group, doc, spans=[_build_span(Span, doc, [], fields) for fields in spans])
    return group


def for_groups(groups: SpanGroups) -> Recipe:
    doc = private_state.doc_of_groups(groups)
    return Recipe(_build_groups, (doc, groups is doc.spans), rebuilt={"doc_ref"})


def _build_groups(cls: type[SpanGroups], doc: Doc, are_its_own: bool) -> SpanGroups:
    return doc.spans if are_its_own else construct(cls, SpanGroups, doc)
