"""Copies objects as they travel to a worker, and describes all that a program can see of a doc."""

import numpy
from spacy.attrs import IDS
from spacy.tokens import Doc, Span, SpanGroup, Token

from ops_plugin.serving.workers.pickling import dumps, loads

_NUMBERS = [number for name, number in IDS.items() if name]
_TEXTS = ["text", "lemma_", "norm_", "tag_", "dep_", "ent_type_", "ent_id_", "ent_kb_id_"]


def sent(value):
    return loads(dumps(value)[0])[0]


def whole(doc):
    """Everything but the tensor, with the types."""
    tokens = [
        [getattr(token, name) for name in _TEXTS]
        + [token.morph.to_dict(), token.n_lefts, token.n_rights, token.left_edge.i, token.right_edge.i]
        for token in doc
    ]
    return {
        "type": type(doc),
        "numbers": doc.to_array(_NUMBERS).tolist(),
        "tokens": tokens,
        **{
            name: typed(getattr(doc, name), doc)
            for name in ("cats", "user_data", "sentiment", "has_unknown_spaces", "_context")
        },
        "spans": typed(dict(doc.spans), doc),
        "hooks": [list(hooks) for hooks in (doc.user_hooks, doc.user_span_hooks, doc.user_token_hooks)],
    }


def typed(value, doc):
    if isinstance(value, Doc):
        contents = "this doc" if value is doc else whole(value)
    elif isinstance(value, Token):
        contents = typed(value.doc, doc), value.i
    elif isinstance(value, Span):
        offsets = value.start, value.end, value.start_char, value.end_char
        contents = typed(value.doc, doc), offsets, value.label_, value.kb_id_, value.id_
    elif isinstance(value, SpanGroup):
        contents = value.name, typed(value.attrs, doc), typed(list(value), doc)
    elif isinstance(value, dict):
        contents = typed(list(value.items()), doc)
    elif isinstance(value, list | tuple):
        contents = [typed(item, doc) for item in value]
    elif isinstance(value, numpy.ndarray):
        contents = value.dtype, value.tolist()
    else:
        contents = value
    return type(value), contents
