"""The WindowEncoder architecture."""

import numpy as np
import pytest
import spacy
from spacy.cli.init_config import init_config
from spacy.cli.train import train
from spacy.tokens import DocBin
from thinc.api import Config, LayerNorm, NumpyOps

from ops_plugin import CudaOps, deactivate
from ops_plugin.cli.sample import sample_docs
from ops_plugin.emulator_ops import EmulatorOps
from ops_plugin.layers.prelu import PReLU
from ops_plugin.layers.stateless import ELU
from ops_plugin.layers.window_encoder import WindowEncoder

ENCODER = """
[encode]
@architectures = "ops_plugin.WindowEncoder.v1"
width = 32
depth = 2
window_size = 1

[encode.activation]
@layers = "ops_plugin.PReLU.v1"

[encode.norm]
@layers = "ops_plugin.GroupNorm.v1"
n_groups = 2
"""

pytestmark = pytest.mark.usefixtures("on_cpu")


@pytest.mark.parametrize(
    ("device", "backend"), [("emulator", EmulatorOps), pytest.param("gpu", CudaOps, marks=pytest.mark.gpu)]
)
def test_a_tagger_trains_on_the_kernels_and_is_served_by_numpy(device, backend, tmp_path):
    docs = sample_docs(spacy.blank("en").vocab)[:6]
    DocBin(docs=docs).to_disk(tmp_path / "sample.spacy")
    config = init_config(lang="en", pipeline=["tagger"], optimize="efficiency")
    config["components"]["tok2vec"]["model"]["encode"] = Config().from_str(ENCODER)["encode"]
    config["nlp"]["before_creation"] = {"@callbacks": "ops_plugin.activate.v1", "device": device}
    config["paths"]["train"] = config["paths"]["dev"] = str(tmp_path / "sample.spacy")
    config["training"].update(max_steps=30, eval_frequency=30)
    config["training"]["optimizer"]["learn_rate"] = 0.01
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    train(tmp_path / "config.cfg", tmp_path)
    deactivate()

    vectors = []
    for overrides, expected in [({"nlp.before_creation": None}, NumpyOps), ({}, backend)]:
        nlp = spacy.load(tmp_path / "model-last", config=overrides)
        model = nlp.get_pipe("tok2vec").model
        assert {type(node.ops) for node in model.walk()} == {expected}
        tagged = list(nlp.pipe(doc.text for doc in docs))
        assert [token.tag_ for doc in tagged for token in doc] == [t.tag_ for doc in docs for t in doc]
        vectors.append(np.concatenate([model.ops.to_numpy(doc.tensor) for doc in tagged]))
    np.testing.assert_allclose(*vectors, rtol=1e-4, atol=1e-4)
    first, second = (model.ops.to_numpy(node.get_param("W")) for node in model.walk() if node.name == "prelu")
    assert (first != 0.25).all()
    assert (first != second).any()


@pytest.mark.parametrize(("depth", "window_size"), [(1, 0), (1, 1), (3, 2)])
def test_documents_do_not_affect_each_other(depth, window_size):
    encoder = WindowEncoder(8, depth, window_size, ELU(), LayerNorm()).initialize()
    assert encoder.get_dim("nO") == 8
    Xs = [np.random.default_rng(n).normal(size=(n, 8)).astype("float32") for n in (3, 1, 7)]
    for X, Y in zip(Xs, encoder.predict(Xs), strict=True):
        np.testing.assert_allclose(encoder.predict([X])[0], Y, rtol=1e-4, atol=1e-4)


def test_bad_sizes_are_refused():
    with pytest.raises(ValueError, match="activation has nI = 4"):
        WindowEncoder(8, 1, 1, PReLU(4), LayerNorm())
    with pytest.raises(ValueError, match="depth"):
        WindowEncoder(8, 0, 1, ELU(), LayerNorm())
