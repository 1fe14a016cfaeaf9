"""Small parsers and entity recognizers with random weights, and spaCy on the CPU as their oracle."""

import functools
import random
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import spacy
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model, use_ops

import ops_plugin
from ops_plugin.nlp.components.parser import state_scorer
from ops_plugin.upstream import sources

WIDTH = 16
WORDS = [*"abcdefghijklmnopqrst", " ", "\n"]
LABELS = {
    "ner": {**{move: {"A": 2, "B-C": 1} for move in (1, 2, 3)}, 4: {"A": 3, "B-C": 2, "": 1}, 5: {"": 1}},
    "parser": {0: {"": 1}, 1: {"": 1}, 4: {"ROOT": 1}},
}
ANNOTATIONS = ["ORTH", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID"]
# About ten times the rounding error in a score.
NEAR_TIE = 2e-5

both = ("parser", "ner")


class Spec(NamedTuple):
    kind: str
    seed: int = 0
    hidden: int = 16
    pieces: int = 2
    extra: bool = False
    upper: bool = True
    encoder: str = "maxout"  # or "mish", "listener" or "unknown"
    favoured: str = ""  # the letters of moves that get a higher bias
    labels: tuple[str, ...] = ("dep", "a")  # of arcs
    settings: tuple[tuple[str, object], ...] = ()
    factory: str = ""


@contextmanager
def on(ops):
    # Whatever spaCy's sources are, since these tests are how new ones are checked.
    with mock.patch.object(sources, "is_checked", lambda name: True):
        try:
            yield ops_plugin.activate("emulator" if ops.name == "cuda-emulator" else "gpu")
        finally:
            ops_plugin.deactivate()


def flip_by_neighbour(model, vectors, is_train):
    signs = [(-1.0) ** len(other) for other in (vectors[-1], *vectors[:-1])]

    def flip(arrays):
        return [rows * sign for rows, sign in zip(arrays, signs, strict=True)]

    return flip(vectors), flip


@spacy.registry.architectures("tests.FlipByNeighbour.v1")
def unknown_encoder(width: int):
    return Model("flip_by_neighbour", flip_by_neighbour, dims={"nO": width})


def blank(spec):
    window = {"width": WIDTH, "window_size": 1, "depth": 2}
    encode = {
        "mish": {"@architectures": "spacy.MishWindowEncoder.v2", **window},
        "unknown": {"@architectures": "tests.FlipByNeighbour.v1", "width": WIDTH},
    }.get(spec.encoder, {"@architectures": "spacy.MaxoutWindowEncoder.v2", "maxout_pieces": 3, **window})
    embed = {"@architectures": "spacy.MultiHashEmbed.v2", "width": WIDTH, "include_static_vectors": False}
    embed |= {"attrs": ["NORM", "PREFIX", "SUFFIX", "SHAPE"], "rows": [50, 30, 30, 10]}
    tok2vec = {"@architectures": "spacy.Tok2Vec.v2", "embed": embed, "encode": encode}
    nlp = spacy.blank("xx")
    if spec.encoder == "listener":
        nlp.add_pipe("tok2vec", config={"model": tok2vec})
        tok2vec = {"@architectures": "spacy.Tok2VecListener.v1", "width": WIDTH}
    model = {"@architectures": "spacy.TransitionBasedParser.v2", "state_type": spec.kind, "tok2vec": tok2vec}
    model |= {"hidden_width": spec.hidden, "maxout_pieces": spec.pieces}
    model |= {"extra_state_tokens": spec.extra, "use_upper": spec.upper}
    nlp.add_pipe(spec.factory or spec.kind, spec.kind, config={"model": model, **dict(spec.settings)})
    return nlp


def parameters(nlp):
    nodes = [node for _, pipe in nlp.pipeline if hasattr(pipe, "model") for node in pipe.model.walk()]
    return [(node, name) for node in nodes for name in node.param_names]


def add_to_scores(pipe, values):
    layer = pipe.model.get_ref("upper" if pipe.model.attrs["has_upper"] else "lower")
    bias = layer.get_param("b")
    layer.set_param("b", bias + np.asarray(values, "float32").reshape(-1, *[1] * (bias.ndim - 1)))


def mean_scores(nlp, pipe, rng):
    """Over random moves. Without this taken off, a few classes would always win."""
    docs, scores = plain_docs(nlp, [15] * 8), []
    for _, component in nlp.pipeline[:-1]:
        docs = list(component.pipe(docs))
    steps, states = pipe.model.predict(docs), pipe.moves.init_batch(docs)
    while states:
        scores.append(steps.predict(states))
        states = pipe.transition_states(states, rng.random(scores[-1].shape, "float32"))
    return np.concatenate(scores).mean(axis=0)


@functools.cache
def saved(spec):
    with use_ops("numpy"):
        nlp, rng = blank(spec), np.random.default_rng(spec.seed)
        pipe, labels = nlp.get_pipe(spec.kind), LABELS[spec.kind]
        if spec.kind == "parser":
            labels = labels | {move: dict.fromkeys(spec.labels, 1) for move in (2, 3)}
        examples = [Example.from_dict(Doc(nlp.vocab, ["a"]), {})]
        for _, component in nlp.pipeline:
            component.initialize(lambda: examples, **({"labels": labels} if component is pipe else {}))
        for node, name in parameters(nlp):
            values = rng.standard_normal(node.get_param(name).shape, "float32")
            if name == "W":
                values /= values.shape[-1] ** 0.5
            node.set_param(name, {"G": 1 + values / 8, "b": values / 8, "pad": values / 4}.get(name, values))
        add_to_scores(pipe, -mean_scores(nlp, pipe, rng))
        letters = [pipe.moves.get_class_name(i)[0] for i in range(pipe.moves.n_moves)]
        add_to_scores(pipe, [2 * (letter in spec.favoured) for letter in letters])
        return {name: component.to_bytes(exclude=["cfg"]) for name, component in nlp.pipeline}


def load(spec):
    """On the current backend."""
    nlp = blank(spec)
    for name, data in saved(spec).items():
        nlp.get_pipe(name).from_bytes(data, exclude=["cfg"])
    return nlp


@contextmanager
def accelerated(ops, spec):
    saved(spec)
    with on(ops):
        yield ops_plugin.accelerate(load(spec))


def plain_docs(nlp, lengths=(0, 1, 2, 40, 0, 0, 3, 17, 9, 60, 5, 1, 25, 0), seed=0):
    rng = np.random.default_rng(seed)
    return [Doc(nlp.vocab, rng.choice(WORDS, length).tolist()) for length in lengths]


def annotations(docs):
    # Edges and counts of children are stored too, and must follow the heads.
    return [
        [
            (*row, t.left_edge.i, t.right_edge.i, t.n_lefts, t.n_rights)
            for t, row in zip(doc, rows, strict=True)
        ]
        for doc in docs
        for rows in [doc.to_array(ANNOTATIONS).tolist()]
    ]


def pipe_all(nlp, docs):
    return list(nlp.pipe(docs, batch_size=12))


@functools.cache
def oracle(spec, make_docs=plain_docs, annotate=pipe_all):
    """spaCy's annotations. It refuses a case with a near tie, where rounding would decide."""
    with use_ops("numpy"):
        nlp = load(spec)
        pipe, results = nlp.get_pipe(spec.kind), []
        for sign in (0, 1, -2):
            add_to_scores(pipe, sign * NEAR_TIE * np.random.default_rng(0).normal(size=pipe.moves.n_moves))
            results.append(annotations(annotate(nlp, make_docs(nlp))))
    assert results[0] == results[1] == results[2], "a near tie: choose another seed"
    return results[0]


@contextmanager
def without_spacys_loop(nlp, kind):
    """Falling back would give the right answer too."""
    cls = type(nlp.get_pipe(kind))
    assert cls.__module__.startswith("ops_plugin")
    with mock.patch.object(cls, "greedy_parse", side_effect=AssertionError("spaCy's loop ran")):
        yield


def check(ops, spec, make_docs=plain_docs, annotate=pipe_all):
    expected = oracle(spec, make_docs, annotate)
    with accelerated(ops, spec) as nlp, without_spacys_loop(nlp, spec.kind):
        docs = annotate(nlp, make_docs(nlp))
    for i, (actual, wanted) in enumerate(zip(annotations(docs), expected, strict=True)):
        assert actual == wanted, f"doc {i} has {actual}, and spaCy gives {wanted}"
    return docs


class Trained(NamedTuple):
    losses: dict
    gradients: list
    unseen_classes: set
    next_random: float


def trained(nlp, train, rate=0.0, mask=1.0, seed=0):
    """`rate` is the dropout of our hidden units, and `mask` that of spaCy's."""
    random.seed(seed)
    fixed_mask = staticmethod(lambda shape, rate: np.full(shape, mask if rate else 1, "float32"))
    with (
        mock.patch("thinc.backends.ops.Ops.get_dropout_mask", fixed_mask),
        mock.patch.object(state_scorer, "HIDDEN_DROPOUT", rate),
    ):
        losses = train(nlp)
    with_gradient = [(node, name) for node, name in parameters(nlp) if node.has_grad(name)]
    gradients = [(f"{n.name}.{name}", n.ops.to_numpy(n.get_grad(name)).copy()) for n, name in with_gradient]
    unseen = set(nlp.pipeline[-1][1].model.attrs["unseen_classes"])
    return Trained({name: float(loss) for name, loss in losses.items()}, gradients, unseen, random.random())


def assert_same_training(actual, expected):
    assert actual.losses == pytest.approx(expected.losses, rel=1e-5)
    assert actual[2:] == expected[2:]
    for (name, gradient), (_, wanted) in zip(actual.gradients, expected.gradients, strict=True):
        np.testing.assert_allclose(gradient, wanted, rtol=0, atol=1e-5 * abs(wanted).max(), err_msg=name)
