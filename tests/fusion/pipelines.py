"""Small pipelines, and an invented corpus with every kind of annotation."""

import random
from unittest import mock

import numpy as np
import spacy
from spacy.lang.en import English
from spacy.tokens import Doc, Span
from spacy.training import Example
from spacy.vectors import Vectors
from thinc.api import Adam

from .compare import gradients, host, noise, randomize, weights

# Word/tag/POS/morphology/lemma. "um" has no annotation, the tokenizer splits "can't", and "in" has no space.
_LEXICON = """
the/DT/DET//the cats/NNS/NOUN/Number=Plur/cat dog/NN/NOUN/Number=Sing/dog Oslo/NNP/PROPN//Oslo
walked/VBD/VERB/Tense=Past/walk sings/VBZ/VERB/Number=Sing|Tense=Pres/sing 42/CD/NUM//42
um//// can't/MD/AUX//can in/IN/ADP//in
"""
WORDS = [entry.split("/") for entry in _LEXICON.split()]
LENGTHS = (7, 0, 1, 12, 3, 9)


def gold_docs(vocab, lengths=LENGTHS):
    rng, docs = random.Random(0), []
    for i, n in enumerate(lengths):
        rows = [rng.choice(WORDS) for _ in range(n)]
        words, tags, pos, morphs, lemmas = ([row[column] for row in rows] for column in range(5))
        spaces, starts = [word != "in" for word in words], [j % 5 == 0 for j in range(n)]
        doc = Doc(vocab, words, spaces, tags=tags, pos=pos, lemmas=lemmas, sent_starts=starts)
        for token, morph in zip(doc, morphs, strict=True):
            token.set_morph(morph or None)
        doc.cats = {label: float(i % 3 == j) for j, label in enumerate("ABC")}
        doc.spans["sc"] = [Span(doc, j, j + 1 + j % 2, "XY"[j % 2]) for j in range(0, n - 1, 3)]
        docs.append(doc)
    return docs


def examples(nlp, lengths=LENGTHS):
    return [Example(nlp.make_doc(doc.text), doc) for doc in gold_docs(nlp.vocab, lengths)]


def layer(name, **settings):
    return {"@architectures": f"spacy.{name}", **settings}


def hash_embed(width=8, vectors=False, attrs=("NORM", "PREFIX", "SHAPE")):
    rows = [31, 20, 9][: len(attrs)]
    return layer(
        "MultiHashEmbed.v2", width=width, attrs=list(attrs), rows=rows, include_static_vectors=vectors
    )


def encoder(embed=None):
    embed = embed or hash_embed()
    encode = layer("MaxoutWindowEncoder.v2", width=embed["width"], window_size=1, maxout_pieces=3, depth=2)
    return layer("Tok2Vec.v2", embed=embed, encode=encode)


def bow(version=3, exclusive=True, **settings):
    defaults = {"ngram_size": 1, "no_output_layer": False} | ({"length": 64} if version == 3 else {})
    return layer(f"TextCatBOW.v{version}", exclusive_classes=exclusive, **defaults | settings)


LISTENER = layer("Tok2VecListener.v1", width=8, upstream="*")


def tagging(factory, tok2vec=None, **settings):
    return factory, {"model": layer("Tagger.v2", tok2vec=tok2vec or encoder()), **settings}


def ensemble(exclusive=True, tok2vec=None):
    model = layer("TextCatEnsemble.v2", tok2vec=tok2vec or encoder(), linear_model=bow(3, exclusive))
    return "textcat" if exclusive else "textcat_multilabel", {"model": model}


def spancat(factory="spancat", tok2vec=None, **settings):
    scorer = {"@layers": "spacy.LinearLogistic.v1" if factory == "spancat" else "Softmax.v2"}
    reducer = {"@layers": "spacy.mean_max_reducer.v1", "hidden_size": 8}
    model = layer("SpanCategorizer.v1", tok2vec=tok2vec or encoder(), reducer=reducer, scorer=scorer)
    return factory, {"model": model, **settings}


def span_finder(tok2vec=None, **settings):
    scorer = {"@layers": "spacy.LinearLogistic.v1", "nO": 2}
    model = layer("SpanFinder.v1", tok2vec=tok2vec or encoder(), scorer=scorer)
    return "span_finder", {"model": model, **settings}


def lemmatizer(tok2vec=None, **settings):
    return tagging("trainable_lemmatizer", tok2vec, min_tree_freq=2, **settings)


def components(tok2vec=None):
    heads = [tagging(factory, tok2vec) for factory in ("tagger", "morphologizer", "senter")]
    return [*heads, lemmatizer(tok2vec), ensemble(True, tok2vec), spancat("spancat", tok2vec)]


SHARED = [("tok2vec", {"model": encoder()}), *components(LISTENER)]


def add_vectors(nlp, mode):
    data = noise(6, 5)
    if mode == "floret":
        settings = {"mode": mode, "minn": 2, "maxn": 3, "hash_count": 2}
    else:
        settings = {"keys": [row[0] for row in WORDS[:6]]}
    nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=data, **settings)


def blank(pipes, vectors=None):
    # English has over a thousand special cases, which are slow to load, and the corpus needs only one.
    special_cases = {"can't": English.Defaults.tokenizer_exceptions["can't"]}
    with mock.patch.object(English.Defaults, "tokenizer_exceptions", special_cases):
        nlp = spacy.blank("en")
    if vectors:
        add_vectors(nlp, vectors)
    for factory, config in pipes:
        nlp.add_pipe(factory, config=config)
    return nlp


def initialized(nlp):
    sample = [example for example in examples(nlp) if len(example)]
    nlp.initialize(lambda: sample)
    for _, pipe in nlp.pipeline:
        randomize(pipe.model)
    return nlp


def optimizer():
    """With the usual eps, Adam would blow the rounding errors of tiny gradients up to whole steps."""
    return Adam(0.01, eps=0.01)


def annotations(doc):
    tokens = [(t.tag_, t.pos_, str(t.morph), t.has_morph(), t.lemma_, t.is_sent_start) for t in doc]
    spans = {
        key: ([(s.start, s.end, s.label_) for s in group], np.array(host(group.attrs.get("scores", []))))
        for key, group in doc.spans.items()
    }
    return tokens, list(doc.cats), np.array(list(doc.cats.values())), spans, host(doc.tensor)


def annotate(nlp, lengths=LENGTHS):
    return [annotations(doc) for doc in nlp.pipe(example.predicted for example in examples(nlp, lengths))]


def learn(nlp, lengths=LENGTHS):
    """The losses and gradients of two batches, with no step between."""
    losses = {}
    for batch in (lengths, lengths[::-1]):
        nlp.update(examples(nlp, batch), sgd=False, losses=losses)
    return losses, {name: gradients(pipe.model) for name, pipe in nlp.pipeline}


def train(nlp, sgd=None, steps=2, lengths=LENGTHS, **options):
    sgd, losses = sgd or optimizer(), {}
    for _ in range(steps):
        nlp.update(examples(nlp, lengths), sgd=sgd, losses=losses, **options)
    return losses, {name: weights(pipe.model) for name, pipe in nlp.pipeline}
