"""Stock thinc and spaCy treat the strict emulator as a card. These fail if they find a new way to CuPy."""

import numpy as np
import pytest
import spacy
import srsly
import torch
from fusion.compare import assert_close, exercise, gradients, noise, randomize
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vectors import Vectors
from thinc import api
from thinc.backends import get_array_ops
from thinc.types import validate_array
from thinc.util import copy_array, is_cupy_array, is_xp_array

from ops_plugin import activate

HOST = noise(3, 4)

pytestmark = pytest.mark.usefixtures("on_cpu")


def test_thinc_knows_the_arrays(ops):
    X = ops.asarray(HOST)
    assert isinstance(ops, api.CupyOps) and not isinstance(ops, api.NumpyOps)
    assert is_cupy_array(X) and is_xp_array(X) and not is_cupy_array(HOST)
    assert api.get_array_module(X) is get_array_ops(X).xp is ops.xp
    assert api.get_array_module(HOST) is get_array_ops(HOST).xp is np
    assert validate_array(X, ndim=2, dtype="f") is X
    for downloaded in (
        api.to_numpy(X),
        api.NumpyOps().asarray(X),
        srsly.msgpack_loads(srsly.msgpack_dumps(X)),
    ):
        np.testing.assert_array_equal(downloaded, HOST, strict=True)


def test_copy_array_uploads(emulator_ops):
    X = emulator_ops.alloc2f(3, 4)
    copy_array(X, HOST)
    np.testing.assert_array_equal(X.get(), HOST)


def test_no_method_is_left_to_cupys_own_kernels(emulator_ops):
    inherited = {
        name for name, value in vars(api.CupyOps).items() if getattr(type(emulator_ops), name) is value
    }
    assert {name for name in inherited if not name.startswith("_")} == {"asarray", "to_numpy"}


def linear():
    return randomize(api.Linear(2, 4).initialize())


def torch_linear():
    torch.manual_seed(0)
    return api.PyTorchWrapper(torch.nn.Linear(4, 2))


@pytest.mark.parametrize(
    "build",
    [linear, torch_linear, lambda: api.with_cpu(linear(), api.get_current_ops())],
    ids=["own", "torch", "cpu"],
)
def test_a_layer_takes_and_gives_device_arrays(build):
    expected = exercise(build(), HOST)
    ops = activate("emulator")
    model = build()
    assert type(model.predict(ops.asarray(HOST))) is ops.xp.ndarray
    assert_close(exercise(model, HOST), expected)


def test_data_validation_reads_device_arrays(emulator_ops):
    with api.use_ops("cuda-emulator"), api.data_validation(True):
        assert api.Linear(2).initialize(X=emulator_ops.alloc2f(3, 4)).get_dim("nI") == 4
        with pytest.raises(api.DataValidationError):
            api.Linear(2).initialize(X=emulator_ops.alloc1f(3))


def test_saved_weights_return_to_the_device():
    saved = linear().to_bytes()
    ops = activate("emulator")
    model = api.Linear(2, 4).from_bytes(saved)
    assert type(model.get_param("W")) is ops.xp.ndarray
    assert model.to_bytes() == saved
    model.to_cpu()
    assert type(model.get_param("W")) is np.ndarray


def test_vectors_and_tensors_live_on_the_device():
    ops = activate("emulator")
    vocab = spacy.blank("en").vocab
    vocab.vectors = Vectors(strings=vocab.strings, data=HOST, keys=["a", "b", "c"])
    vocab.vectors.to_ops(ops)
    doc = Doc(vocab, ["c", "a"])
    doc.tensor = ops.asarray(HOST[:2])
    assert type(doc.vector) is ops.xp.ndarray
    assert_close(doc.vector.get(), (HOST[2] + HOST[0]) / 2)
    assert doc.similarity(Doc(vocab, ["a", "c"])) == pytest.approx(1)
    np.testing.assert_array_equal(Doc(vocab).from_bytes(doc.to_bytes()).tensor, HOST[:2])


def test_the_parsers_own_loop_gives_what_it_does_on_the_cpu():
    def results():
        nlp = spacy.blank("en")
        encoder = {"@architectures": "spacy.HashEmbedCNN.v2", "width": 8, "depth": 1, "embed_size": 20}
        ner = nlp.add_pipe("ner", config={"model": {"hidden_width": 8, "tok2vec": encoder}})
        example = Example.from_dict(nlp.make_doc("Ada went to Rome"), {"entities": ["U-A", "O", "O", "U-B"]})
        api.fix_random_seed(0)
        nlp.initialize(lambda: [example])
        randomize(ner.model)
        losses = nlp.update([example], sgd=False)
        return float(losses["ner"]), gradients(ner.model), [t.ent_iob_ for t in nlp(example.text)]

    expected = results()
    activate("emulator")
    assert_close(results(), expected)
