"""Small pipelines with several models, and their docs with and without replay."""

import functools
import random
from contextlib import contextmanager
from unittest import mock

import numpy as np
from fusion import pipelines
from fusion.compare import host, randomize
from fusion.pipelines import LISTENER, encoder, hash_embed, layer, lemmatizer, tagging
from spacy.training import Example
from thinc.api import use_ops

import ops_plugin
from ops_plugin.nlp.runner import overlap

WORDS = [row[0] for row in pipelines.WORDS] + ["Bergen", ",", "\n"]
COLUMNS = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE"]


def transitions(kind, tok2vec, upper=True, **settings):
    sizes = {"hidden_width": 16, "maxout_pieces": 2, "extra_state_tokens": False, "use_upper": upper}
    model = layer("TransitionBasedParser.v2", state_type=kind, tok2vec=tok2vec, **sizes)
    return kind, {"model": model, **settings}


def shared(model=None):
    return "tok2vec", {"model": model or encoder()}


TAGGER, PARSER = tagging("tagger", LISTENER), transitions("parser", LISTENER, min_action_freq=1)
MISH = encoder() | {"encode": layer("MishWindowEncoder.v2", width=8, window_size=1, depth=2)}
BAG_OF_WORDS = "textcat_multilabel", {"model": pipelines.bow(3, False)}
PRESET = {"@misc": "spacy.preset_spans_suggester.v1", "spans_key": "found"}
FINDER = pipelines.span_finder(LISTENER, spans_key="found", max_length=3)
SPAN_CLASSIFIERS = [
    pipelines.spancat("spancat", LISTENER),
    pipelines.spancat("spancat_singlelabel", allow_overlap=False, spans_key="single"),
]
# Each with the replays that a small batch takes.
PIPELINES = {
    "like the published ones": (
        2,
        [shared(), TAGGER, PARSER, ("sentencizer", {}), transitions("ner", encoder())],
    ),
    "entities need the parser's sentences": (
        2,
        [shared(), PARSER, transitions("ner", LISTENER, upper=False)],
    ),
    "the parser needs the senter's": (2, [shared(), tagging("senter", LISTENER), PARSER]),
    "an embedding needs the tags": (2, [shared(), TAGGER, lemmatizer(encoder(hash_embed(attrs=["TAG"])))]),
    "every classifier": (1, [shared(), TAGGER, tagging("morphologizer", LISTENER), lemmatizer(LISTENER)]),
    "static vectors": (1, [shared(encoder(hash_embed(vectors=True))), TAGGER]),
    "tokens may be merged": (2, [transitions("parser", encoder(), learn_tokens=True), tagging("tagger")]),
    "docs affect their neighbours": (1, [shared(MISH), TAGGER]),
    "text classifiers": (1, [shared(), pipelines.ensemble(True, LISTENER), TAGGER, BAG_OF_WORDS]),
    "span classifiers": (1, [shared(), FINDER, *SPAN_CLASSIFIERS]),
    "a classifier of found spans between": (
        2,
        [shared(), FINDER, pipelines.spancat(suggester=PRESET), TAGGER],
    ),
}
USUAL = "like the published ones"


def blank(name):
    return pipelines.blank(PIPELINES[name][1], "default" if name == "static vectors" else None)


def examples(nlp):
    docs = [doc for doc in pipelines.gold_docs(nlp.vocab) if len(doc) > 2]
    for doc in docs:
        for token in doc:
            token.head, token.dep_ = doc[0], "ROOT" if token.i == 0 else "ab"[token.i % 2]
        doc.spans["single"] = doc.spans["sc"]
        doc.ents = [doc.char_span(0, len(doc[0]), "A"), doc.char_span(doc[1].idx, len(doc[:3].text), "B")]
    return [Example(nlp.make_doc(doc.text), doc) for doc in docs]


def models(nlp):
    return [component.model for _, component in nlp.pipeline if hasattr(component, "model")]


@functools.cache
def saved(name):
    with use_ops("numpy"):
        nlp = blank(name)
        nlp.initialize(lambda: examples(nlp))
        for model in models(nlp):
            randomize(model).attrs.get("unseen_classes", set()).clear()
        return nlp.to_bytes()


def load(name):
    return blank(name).from_bytes(saved(name))


@contextmanager
def accelerated(ops, name=USUAL, **options):
    saved(name)
    ops_plugin.activate("emulator" if ops.name == "cuda-emulator" else "gpu")
    try:
        yield ops_plugin.accelerate(load(name), **options)
    finally:
        ops_plugin.deactivate()


def texts(*lengths, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=length)) for length in lengths]


def annotations(doc):
    spans = [(key, span.start, span.end, span.label) for key, group in doc.spans.items() for span in group]
    return doc.to_array(COLUMNS).tolist(), spans


def contents(doc):
    scores = [group.attrs["scores"].tolist() for group in doc.spans.values() if group.attrs]
    return annotations(doc), np.asarray(host(doc.tensor)).tobytes(), doc.cats, scores


def without_replay():
    return mock.patch.object(overlap, "find_replay", return_value=None)


def check_calls(nlp, replays, n_replays, text=texts(14)[0]):  # noqa: B008
    """Every call must be right, and by the third the pipeline is replayed. Gives what the calls found."""
    found = [contents(nlp(text)) for _ in range(3)]
    replays.clear()
    found.append(contents(nlp(text)))
    assert len(replays) == n_replays
    with without_replay():
        assert found == [contents(nlp(text))] * len(found)
    return found[0]
