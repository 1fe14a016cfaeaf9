"""The emulator as users have it, with NumPy arrays in and out. Run in a process without the strict form."""

import numpy as np
import spacy
import thinc.util
from spacy.training import Example
from thinc.api import Adam, NumpyOps, fix_random_seed, get_ops

import ops_plugin

TEXT = "Ada went to Rome"
GOLD = {"tags": ["N", "V", "P", "N"], "entities": ["U-A", "O", "O", "U-B"]}


def check_ops():
    is_cupy_array = thinc.util.is_cupy_array
    ops, X = get_ops("cuda-emulator"), np.array([[-1, 2], [3, -4]], "float32")
    assert isinstance(ops, NumpyOps) and ops.xp is np and ops.asarray(X) is X
    results = ops.relu(X), ops.gemm(X, X), ops.reduce_sum(X, np.array([2], "int32")), ops.alloc1f(2)
    assert {type(result) for result in results} == {np.ndarray}
    assert [result.tolist() for result in results] == [[[0, 2], [3, 0]], (X @ X).tolist(), [[2, -2]], [0, 0]]
    assert thinc.util.is_cupy_array is is_cupy_array


def check_optimizer():
    counts = ops_plugin.activate("emulator")._device.counts
    counts.clear()
    weights, _ = Adam(0.5)((0, "W"), np.zeros(4, "float32"), np.full(4, 0.25, "float32"))
    np.testing.assert_allclose(weights, -0.5, rtol=1e-4)
    assert counts["launches"]
    ops_plugin.deactivate()


def pipeline():
    nlp = spacy.blank("en")
    encoder = {"@architectures": "spacy.HashEmbedCNN.v2", "width": 8, "depth": 1, "embed_size": 20}
    encoder |= {"window_size": 1, "maxout_pieces": 2, "subword_features": True, "pretrained_vectors": None}
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 8, "upstream": "*"}
    nlp.add_pipe("tok2vec", config={"model": encoder})
    for name in ("tagger", "ner"):
        nlp.add_pipe(name, config={"model": {"tok2vec": listener}})
    return nlp


def examples(nlp):
    return [Example.from_dict(nlp.make_doc(TEXT), GOLD)]


def tagger_loss(nlp):
    """The entity recognizer trains too, but its loss depends on a dropout that cannot be turned off."""
    return nlp.update(examples(nlp), sgd=False)["tagger"]


def check_pipeline():
    fix_random_seed(0)
    stock = pipeline()
    stock.initialize(lambda: examples(stock))
    for _ in range(10):
        stock.update(examples(stock))
    expected, saved = stock(TEXT), stock.to_bytes()

    device = ops_plugin.activate("emulator")._device
    nlp = ops_plugin.accelerate(pipeline().from_bytes(saved))
    doc = nlp(TEXT)
    assert "decode" in {kernel.family for kernel in device.launched}
    assert doc.to_json() == expected.to_json()
    assert type(doc.tensor) is np.ndarray
    np.testing.assert_allclose(doc.tensor, expected.tensor, atol=2e-5 * np.abs(expected.tensor).max())
    np.testing.assert_allclose(tagger_loss(nlp), tagger_loss(stock), rtol=1e-4)


for check in (check_ops, check_optimizer, check_pipeline):
    check()
    print(check.__name__.removeprefix("check_"))
