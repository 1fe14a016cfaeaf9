"""Small runs of the kernels that train transition systems, checked against spaCy's own loop."""

import functools
import random
from unittest import mock

from fusion.compare import assert_close, gradients, randomize
from thinc.api import use_ops

from ops_plugin import accelerate

MODEL = {
    "hidden_width": 16,
    "tok2vec": {
        "@architectures": "spacy.HashEmbedCNN.v2",
        **{"width": 8, "depth": 1, "embed_size": 20, "window_size": 1, "maxout_pieces": 2},
        **{"subword_features": False, "pretrained_vectors": None},
    },
}


def loss_and_gradients(kind, has_extra_features, is_fused):
    import spacy
    from spacy.tokens import Doc
    from spacy.training import Example

    nlp, model = spacy.blank("xx"), MODEL | {"extra_state_tokens": has_extra_features}
    pipe = nlp.add_pipe(kind, config={"model": model, "update_with_oracle_cut_size": 3})
    words, ents = [*"abcdefg"], ["B-A", "I-A", "O", "B-B", "O", "B-A", "I-A"]
    gold = Doc(nlp.vocab, words, heads=[1, 1, 3, 1, 6, 6, 6], deps=["dep"] * 7, ents=ents)
    examples = [Example(Doc(nlp.vocab, words[:n]), gold[:n].as_doc()) for n in (7, 2)]
    nlp.initialize(lambda: examples)
    pipe.add_label("late")
    randomize(pipe.model)
    if is_fused:
        accelerate(nlp)
    random.seed(0)
    with (
        mock.patch(
            "thinc.backends.ops.Ops.get_dropout_mask", lambda ops, shape, rate: ops.alloc_f(shape) + 1
        ),
        mock.patch("ops_plugin.nlp.components.parser.state_scorer.HIDDEN_DROPOUT", 0),
    ):
        return float(nlp.update(examples, sgd=False)[kind]), gradients(pipe.model)


def check_update(kind, has_extra_features, ops):
    with use_ops("numpy"):
        expected = loss_and_gradients(kind, has_extra_features, False)
    with use_ops(ops.name):
        assert_close(loss_and_gradients(kind, has_extra_features, True), expected)


LAUNCHERS = {
    f"update_{kind}{'_extra' * has_extra}": functools.partial(check_update, kind, has_extra)
    for kind in ("ner", "parser")
    for has_extra in (False, True)
}
