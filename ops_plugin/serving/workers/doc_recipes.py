"""How to send docs and their parts. The parent builds every doc that the workers send, so the builders
here are the limit on how many workers are of use, and the sender does whatever it can for them."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any

from spacy.tokens import Doc, Span, SpanGroup, Token

from ...upstream import private_state
from ...upstream.private_state import DOC_CACHES, SPAN_CACHES, SPAN_FIELDS, SpanGroups
from .recipes import Recipe, blank, construct, get_attributes, set_attributes
from .token_tables import IncomingTable, OutgoingTable, add_strings, strings_of

_DOC_DICTS = ("cats", "user_data", "user_hooks", "user_token_hooks", "user_span_hooks")

_read_span = attrgetter(*SPAN_FIELDS)


def tables_for(batch: Iterable[object]) -> dict[int, OutgoingTable]:
    """By the id of each doc in the batch. Docs that share a vocabulary share a table."""
    by_vocab: dict[int, list[Doc]] = {}
    for doc in batch:
        if isinstance(doc, Doc):
            by_vocab.setdefault(id(doc.vocab), []).append(doc)
    tables: dict[int, OutgoingTable] = {}
    for docs in by_vocab.values():
        tables |= dict.fromkeys(map(id, docs), OutgoingTable(docs))
    return tables


def for_doc(tables: Mapping[int, OutgoingTable], doc: Doc) -> Recipe:
    """A doc that is in none of the tables, such as one in another's `user_data`, gets its own."""
    table = tables.get(id(doc)) or OutgoingTable([doc])
    return Recipe(
        _build_doc, (table, *table.place_of(doc)), _fill_doc, (_doc_attributes(doc), doc.spans.data)
    )


def _doc_attributes(doc: Any) -> dict[str, object]:
    """The attributes that may differ from those of a new doc."""
    attributes = {"tensor": doc.tensor, "has_unknown_spaces": doc.has_unknown_spaces}
    for name in _DOC_DICTS:
        if type(value := getattr(doc, name)) is not dict or value:
            attributes[name] = value
    if doc.sentiment:
        attributes["sentiment"] = doc.sentiment
    if doc.noun_chunks_iterator is not doc.vocab.get_noun_chunks:
        attributes["noun_chunks_iterator"] = doc.noun_chunks_iterator
    return attributes | _those_set(doc, DOC_CACHES)


def _those_set(instance: object, names: Iterable[str]) -> dict[str, object]:
    return {name: value for name in names if (value := getattr(instance, name)) is not None}


def _build_doc(cls: type[Doc], table: IncomingTable, start: int, stop: int, has_bare_tree: bool) -> Doc:
    doc = blank(cls)
    table.initialize(doc, start, stop, has_bare_tree)
    return doc


def _fill_doc(doc: Doc, state: tuple[dict[str, object], dict[str, SpanGroup]]) -> None:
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
    return strings_of(doc.vocab, {key for fields in spans for key in fields[:3]})


def _build_span(cls: type[Span], doc: Doc, strings: list[str], fields: tuple[int, ...]) -> Span:
    add_strings(doc.vocab, strings)
    # The constructor would check and compute the offsets, which retokenizing may have left as they were.
    span: Any = Span.__new__(cls, doc, 0, 0)  # type: ignore[call-arg]
    span.id, span.kb_id, span.label, span.start, span.end, span.start_char, span.end_char = fields
    return span


def for_group(group: SpanGroup) -> Recipe:
    try:
        spans = [_read_span(SpanGroup.__getitem__(group, i)) for i in range(SpanGroup.__len__(group))]
    except IndexError:
        spans = private_state.saved_spans(group)
    arguments = (group.doc, _strings_of_spans(group.doc, spans), spans)
    return Recipe(_build_group, arguments, state=get_attributes(group, ("name", "attrs")))


def _build_group(
    cls: type[SpanGroup], doc: Doc, strings: list[str], spans: list[tuple[int, ...]]
) -> SpanGroup:
    add_strings(doc.vocab, strings)
    group = blank(cls)
    SpanGroup.__init__(group, doc, spans=[_build_span(Span, doc, [], fields) for fields in spans])
    return group


def for_groups(groups: SpanGroups) -> Recipe:
    doc = private_state.doc_of_groups(groups)
    return Recipe(_build_groups, (doc, groups is doc.spans), rebuilt={"doc_ref"})


def _build_groups(cls: type[SpanGroups], doc: Doc, are_its_own: bool) -> SpanGroups:
    return doc.spans if are_its_own else construct(cls, SpanGroups, doc)
