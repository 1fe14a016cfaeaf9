"""Builds a drawn pipeline: first with random weights on the CPU, then again from what that one saves."""

from contextlib import contextmanager

import numpy as np
import spacy
from spacy.training import Example
from spacy.vectors import Vectors

from . import custom  # noqa: F401  It registers its components and layers.
from .docs import NEW_ENTITY_TYPES, WORDS, gold_docs

ENTITY_PATTERNS = [
    {"label": "LOC", "pattern": "Oslo", "id": "oslo"},
    {"label": "PER", "pattern": [{"LOWER": "ada"}, {"IS_ALPHA": True, "OP": "?"}]},
    {"label": NEW_ENTITY_TYPES[1], "pattern": [{"IS_STOP": True}], "id": "stop"},
    {"label": NEW_ENTITY_TYPES[2], "pattern": [{"LIKE_NUM": True}, {"IS_PUNCT": False}]},
]
ATTRIBUTE_PATTERNS = [
    {"patterns": [[{"LOWER": "the"}]], "attrs": {"TAG": "DT", "POS": "DET", "MORPH": "Definite=Def"}},
    {"patterns": [[{"IS_STOP": True}, {}]], "attrs": {"LEMMA": "after-stop", "NORM": "of"}, "index": 1},
    {"patterns": [[{"IS_SPACE": True}]], "attrs": {"TAG": "_SP", "POS": "SPACE"}},
    {"patterns": [[{"LOWER": {"IN": ["in", "and", "."]}}]], "attrs": {"MORPH": "_"}},
]
# Rulers match on this flag, which the user sets on the vocabulary after loading.
STOP_WORDS = ("via", "of")
# The share by which each weight moves in the search for a near tie: some ten times a score's rounding error.
NUDGE = 1e-5
NUDGES = [(seed, size) for seed in range(3) for size in (NUDGE, -NUDGE)]


def _blank(case):
    nlp = spacy.blank(case.language)
    for factory, config in case.components:
        nlp.add_pipe(factory, config=config)
    return nlp


def add_rules(nlp):
    """As a user might after loading. An entity ruler that is loaded from bytes has lost its phrases."""
    for name, component in nlp.pipeline:
        if hasattr(component, "add_patterns"):
            component.add_patterns(ATTRIBUTE_PATTERNS if name == "attribute_ruler" else ENTITY_PATTERNS)
    for word in STOP_WORDS:
        nlp.vocab[word].is_stop = True
    return nlp


def build(case):
    """On the current backend, with the same weights on any."""
    nlp, rng = _blank(case), np.random.default_rng(case.seed)
    if case.vectors:
        nlp.vocab.vectors = _vectors(nlp, case.vectors, rng)
    examples = [Example(nlp.make_doc(doc.text), doc) for doc in gold_docs(nlp.vocab)]
    if nlp.has_pipe("entity_linker"):
        _fill(nlp.get_pipe("entity_linker").kb, np.random.default_rng(case.seed))
    for _, component in nlp.pipeline:
        if getattr(component, "model", None):
            component.initialize(lambda: examples)
    for node, name in parameters(nlp):
        node.set_param(name, node.ops.asarray(_random_weights(name, node.get_param(name).shape, rng)))
    return nlp


def load(case, saved):
    """On the current backend."""
    return _blank(case).from_bytes(saved)


def parameters(nlp):
    nodes = [node for _, pipe in nlp.pipeline if getattr(pipe, "model", None) for node in pipe.model.walk()]
    return [(node, name) for node in nodes for name in node.param_names if node.has_param(name)]


@contextmanager
def nudged(nlp, seed, size):
    """Changes every weight slightly, for a while."""
    rng = np.random.default_rng(seed)
    weights = [(node, name, node.get_param(name)) for node, name in parameters(nlp)]
    for node, name, array in weights:
        node.set_param(name, array * (1 + size * rng.standard_normal(array.shape, "float32")))
    try:
        yield
    finally:
        for node, name, array in weights:
            node.set_param(name, array)


def _fill(kb, rng):
    """Most words get some candidates."""
    ids = [f"Q{number}" for number in range(9)]
    for kb_id in ids:
        kb.add_entity(kb_id, 1, rng.standard_normal(kb.entity_vector_length).tolist())
    for word in dict.fromkeys(WORDS):
        if chosen := rng.permutation(ids)[: rng.integers(4)].tolist():
            kb.add_alias(word, chosen, (rng.random(len(chosen)) / 3).tolist())


def _vectors(nlp, mode, rng):
    known = WORDS[::2]
    data = rng.standard_normal((len(known), 6), "float32")
    settings = {"minn": 2, "maxn": 3, "hash_count": 2} if mode == "floret" else {"keys": known}
    return Vectors(strings=nlp.vocab.strings, data=data, mode=mode, **settings)


def _random_weights(name, shape, rng):
    values = rng.standard_normal(shape, "float32")
    if name in ("W", "Q"):
        # Rows that sum to zero ignore the mean of a Maxout's outputs, which would favour a few labels.
        return (values - values.mean(axis=-1, keepdims=True)) / shape[-1] ** 0.5
    return {"G": 1 + values / 8, "b": values / 8, "pad": values / 4}.get(name, values)
