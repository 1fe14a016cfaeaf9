"""Components and layers of the kinds that users write. Workers import this module to find them."""

import spacy
from spacy.kb import InMemoryLookupKB
from spacy.language import Language
from spacy.matcher import Matcher
from spacy.tokens import Doc, Span, Token
from thinc.api import Model, chain, with_array, with_debug

for owner in (Doc, Span, Token):
    owner.set_extension("generated_note", default=None, force=True)


@Language.component("generated_notes")
def set_notes(doc):
    """Sets values of many types, some of which show what the earlier components had done by then."""
    doc._.generated_note = ["a", {"b": [1, 2], 3: (True, None)}, (0.5, b"c"), len(doc.ents)]
    doc.user_data["tags"] = doc.to_array("TAG")
    for token in list(doc)[::4]:
        token._.generated_note = [token.i, (token.head.i, token.is_stop)]
    if len(doc) > 1:
        doc[:2]._.generated_note = {"first": [doc[0].text]}
    return doc


class KnowledgeBase(InMemoryLookupKB):
    """spaCy's own cannot be pickled."""

    def __reduce__(self):
        return KnowledgeBase, (self.vocab, self.entity_vector_length), self.to_bytes()

    def __setstate__(self, saved):
        self.from_bytes(saved)


@spacy.registry.misc("generated.KnowledgeBase.v1")
def knowledge_base_class():
    return KnowledgeBase


@Language.factory("generated_finder")
class Finder:
    """Notes its matches in their order. Its keys take turns, and one of them is greedy."""

    def __init__(self, nlp, name):
        self.matcher = Matcher(nlp.vocab, validate=False)
        for key, flag in zip("ABA", ("IS_PUNCT", "IS_ALPHA", "IS_STOP"), strict=True):
            self.matcher.add(key, [[{flag: True}]])
        self.matcher.add("RUN", [[{"IS_LOWER": True, "OP": "+"}]], greedy="LONGEST")

    def __call__(self, doc):
        doc.user_data["matches"] = self.matcher(doc)
        return doc


@Language.component("generated_merger")
def merge_pairs(doc):
    """Leaves docs that have span groups, since spaCy would not move their spans."""
    if doc.spans:
        return doc
    with doc.retokenize() as retokenizer:
        for start in range(1, len(doc) - 1, 7):
            retokenizer.merge(doc[start : start + 2])
    return doc


def _halve_in_place(model, X, is_train):
    for array in X if isinstance(X, list) else [X]:
        array *= -0.5
    return X, lambda dY: dY


@spacy.registry.architectures("generated.InPlace.v1")
def in_place(tok2vec: Model, width: int, is_under_with_array: bool):
    """`with_array` gives the layer a copy. Without it, stock spaCy too overwrites `doc.tensor`."""
    layer = Model("halve_in_place", _halve_in_place)
    model = chain(tok2vec, with_array(layer) if is_under_with_array else layer)
    model.set_dim("nO", width)
    return model


@spacy.registry.architectures("generated.Wrapped.v1")
def wrapped(tok2vec: Model):
    """The wrapper replaces the layer's forward function, so the plugin no longer knows the layer."""
    return with_debug(tok2vec)
