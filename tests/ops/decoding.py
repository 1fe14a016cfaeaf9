"""Small runs of the decode kernel, checked against spaCy's own loop."""

import functools
from unittest import mock

import numpy as np
from thinc.api import Linear, Model, use_ops

from ops_plugin.ops.fused import decode

HIDDEN, PIECES, WIDTH = 16, 2, 5
LENGTHS = np.array([0, 23, 1, 0, 9, 2, 0])


def spacy_component(is_parser, network, vectors):
    from spacy.ml._precomputable_affine import PrecomputableAffine
    from spacy.ml.tb_framework import TransitionModel
    from spacy.pipeline import DependencyParser, EntityRecognizer
    from spacy.vocab import Vocab

    lower, upper = PrecomputableAffine(HIDDEN, WIDTH, len(network.W), PIECES), Linear(*network.upper.shape)
    for layer, names, values in ((lower, ("W", "pad", "b"), network[:3]), (upper, "Wb", network[3:5])):
        for name, value in zip(names, values, strict=True):
            layer.set_param(name, value)
    tok2vec = Model("given", lambda model, docs, is_train: (vectors, None))
    model = TransitionModel(tok2vec, lower, upper, lambda model, n_classes: None)
    return (DependencyParser if is_parser else EntityRecognizer)(Vocab(), model)


def expected_results(is_parser, network, actions, vectors):
    from spacy.tokens import Doc

    pipe = spacy_component(is_parser, network, vectors)
    labels = ["dep", "subtok"] if is_parser else ["", "A", "B"]
    for move, label in actions.tolist():
        pipe.moves.add_action(move, labels[label])
    docs = [Doc(pipe.vocab, ["word"] * length) for length in LENGTHS]
    pipe.set_annotations(docs, pipe.predict(docs))
    tokens = [token for doc in docs for token in doc]
    if is_parser:
        return [0 if t.head == t else i + 1 + t.head.i - t.i for i, t in enumerate(tokens)]
    return [2 * labels.index(t.ent_type_) + (t.ent_iob_ == "B") for t in tokens]


def check_decode(system, n_features, ops):
    is_parser, rng = system is decode.ARC_EAGER, np.random.default_rng(n_features)
    if is_parser:
        actions = np.array([(0, 0), (1, 0), (2, 0), (3, 0), (2, 1), (3, 1), (4, 0)], "int32")
    else:
        actions = np.array([(5, 0), *((move, label) for move in (1, 2, 3, 4) for label in (1, 2))], "int32")
    table = n_features, HIDDEN, PIECES
    shapes = (
        (LENGTHS.sum(), WIDTH),
        (*table, WIDTH),
        (1, *table),
        table[1:],
        (len(actions), HIDDEN),
        len(actions),
    )
    # Small whole numbers add up exactly in any order, so even ties must agree.
    vectors, *weights = (rng.integers(-3, 4, shape).astype("float32") for shape in shapes)
    weights[3][:, HIDDEN // 2 :] = -weights[3][:, : HIDDEN // 2]  # so that no class always wins
    with use_ops("numpy"):
        expected = expected_results(is_parser, decode.Network(*weights, False), actions, vectors)
    assert len(set(expected)) > 3

    network = decode.Network(*map(ops.asarray, weights[:3]), *weights[3:], False)
    arguments = ops._device, system, network, actions, ops.asarray(vectors), LENGTHS, np.zeros(len(vectors))
    for rows in (1000, 4):
        with mock.patch.multiple(decode, TABLE_BYTES=4 * rows * n_features * HIDDEN * PIECES, LOOK_BACK=1):
            assert decode.decode(*arguments)[:, 0].tolist() == expected


LAUNCHERS = {
    f"decode_{system.name}_{n_features}": functools.partial(check_decode, system, n_features)
    for system, counts in ((decode.BILUO, (3, 6)), (decode.ARC_EAGER, (8, 13)))
    for n_features in counts
}
