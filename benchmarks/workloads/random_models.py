"""A span finder and a tagger on characters, with seeded random weights that are the same on every backend."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import spacy
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model, fix_random_seed, use_ops

SEED = 0
THRESHOLD, MAX_LENGTH = 0.9, 10
# The share of tokens that start a span, and that end one. It gives about as many spans as news has entities.
BOUNDARY_SHARE = 0.08
# The first docs, up to this many, give the labels and set the span finder's bias.
SAMPLE_SIZE = 1000

CHARACTER_TAGGER = {
    "@architectures": "spacy.Tagger.v2",
    "tok2vec": {
        "@architectures": "spacy.Tok2Vec.v2",
        "embed": {
            "@architectures": "spacy.CharacterEmbed.v2",
            "width": 128,
            "rows": 7000,
            "nM": 64,
            "nC": 8,
            "include_static_vectors": False,
        },
        "encode": {
            "@architectures": "spacy.MaxoutWindowEncoder.v2",
            "width": 128,
            "depth": 4,
            "window_size": 1,
            "maxout_pieces": 3,
        },
    },
}


def span_finder_pipeline(docs: Sequence[Doc]) -> Language:
    """spaCy's default span finder, at threshold 0.9 and with spans of up to 10 tokens."""
    return _pipeline("span_finder", {"threshold": THRESHOLD, "max_length": MAX_LENGTH}, docs, _set_bias)


def character_tagger_pipeline(docs: Sequence[Doc]) -> Language:
    """A tagger on `CharacterEmbed`, 128 wide and 4 deep. The docs' tags are its labels."""
    return _pipeline("tagger", {"model": CHARACTER_TAGGER}, docs, _fill_zero_weights)


def _pipeline(
    factory: str, config: dict[str, Any], docs: Sequence[Doc], adjust: Callable[[Model, list[Doc]], None]
) -> Language:
    """Each backend draws its own random numbers, so the weights are made on the CPU and then loaded."""

    def blank() -> Language:
        nlp = spacy.blank("en")
        nlp.add_pipe(factory, config=config)
        return nlp

    with use_ops("numpy"):
        source = blank()
        examples = [Example(source.make_doc(doc.text), doc) for doc in docs[:SAMPLE_SIZE]]
        component: Any = source.get_pipe(factory)
        fix_random_seed(SEED)
        component.initialize(lambda: examples)
        adjust(component.model, [example.predicted for example in examples])
        saved = source.to_bytes()
    return blank().from_bytes(saved)


def _fill_zero_weights(model: Model, docs: list[Doc]) -> None:
    """The characters' table and the output layer start at zero, which would give every token one tag."""
    rng = numpy.random.default_rng(SEED)
    for node in model.walk():
        for name in ("E", "W"):
            if node.has_param(name) and not (weights := node.get_param(name)).any():
                values: Any = rng.standard_normal(weights.shape, numpy.float32) / weights.shape[-1] ** 0.5
                node.set_param(name, values)


def _set_bias(model: Model, docs: list[Doc]) -> None:
    """Shifts the logits, so that `BOUNDARY_SHARE` of each column passes the threshold."""
    linear = model.get_ref("scorer").layers[0]
    logits = linear.predict(numpy.concatenate(model.get_ref("tok2vec").predict(docs)))
    cuts = numpy.array([_cut_in_a_gap(column) for column in logits.T])
    shift = numpy.log(THRESHOLD / (1 - THRESHOLD)) - cuts
    linear.set_param("b", (linear.get_param("b") + shift).astype(numpy.float32))


def _cut_in_a_gap(logits: numpy.ndarray) -> float:
    """The middle of the widest gap near the wanted share, so that rounding moves no token across."""
    shares = 1.1 * BOUNDARY_SHARE, 0.9 * BOUNDARY_SHARE
    first, last = (int((1 - share) * (len(logits) - 1)) for share in shares)
    near = numpy.sort(logits)[first : last + 2]
    widest = numpy.diff(near).argmax()
    return float(near[widest : widest + 2].mean())
