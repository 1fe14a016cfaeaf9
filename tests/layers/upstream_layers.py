"""An example of each layer that thinc and spaCy register, or the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import spacy
from spacy.tokens import Doc
from thinc.api import LSTM, CauchySimilarity, Embed, Linear, Model, Ragged, with_array, with_array2d
from thinc.layers.resizable import resize_linear_weighted

WIDTH, LENGTHS = 6, [3, 1, 5, 3]


def matrix(ops, rows=7, seed=0):
    return ops.asarray2f(np.random.default_rng(seed).normal(scale=2, size=(rows, WIDTH)))


def pair(ops):
    return matrix(ops), matrix(ops, seed=1)


def matrices(ops):
    return [matrix(ops, rows, seed) for seed, rows in enumerate(LENGTHS)]


def nested(ops):
    return [matrices(ops)[:1], matrices(ops)[1:]]


def ragged(ops):
    return Ragged(matrix(ops, sum(LENGTHS)), ops.asarray1i(LENGTHS))


def padded(ops):
    return ops.list2padded(matrices(ops))


def cube(ops):
    return matrix(ops, 12).reshape((3, 4, WIDTH))


def ids(ops):
    return ops.asarray1i([3, 0, 7, 3, 3, 9], dtype="uint64")


def id_column(ops):
    return ops.asarray2i([[3], [0], [7], [3]], dtype="int64")


def spans(ops):
    bounds = ops.asarray2i([[0, 2], [1, 3], [0, 1], [2, 5]])
    return ragged(ops), Ragged(bounds, ops.asarray1i([2, 1, 1, 0]))


def words(ops):
    # No two words of a text have a letter in the same place: CharEmbed's gradient keeps any one of those.
    return [["bird", "lamp", "echo"], ["frog", "bird"]]


def docs(ops):
    vocab = spacy.vocab.Vocab()
    vectors = ops.asarray(matrix(ops, 2))
    vocab.vectors = spacy.vectors.Vectors(strings=vocab.strings, data=vectors, keys=["bird", "echo"])
    return [Doc(vocab, words=text) for text in words(ops)]


def linear():
    return Linear(WIDTH, WIDTH)


@dataclass(frozen=True)
class Example:
    build: Callable[[Callable[..., Model]], Model]  # Takes the registered constructor.
    make_input: Callable = matrix
    # Why the gradients are not compared, if they are not.
    forward_only: str | None = None


def called_with(*arguments, on=matrix, forward_only=None, **options):
    """An argument that is a function is called, so that each model gets layers of its own."""

    def build(constructor):
        return constructor(*[each() if callable(each) else each for each in arguments], **options)

    return Example(build, on, forward_only)


def each_of(names, example):
    return {f"{name}.v1": example for name in names.split()}


WRONG_LSTM = "NumpyOps has wrong LSTM gradients, so tests/ops/test_lstm.py holds ours to PyTorch's"
NO_GRADIENT = "its gradient is uninitialized memory"

EXAMPLES = {
    **each_of(
        "ClippedLinear Gelu HardSigmoid HardSwish HardSwishMobilenet HardTanh Linear Maxout Mish Relu "
        "ReluK Sigmoid Softmax Swish spacy.LinearLogistic",
        called_with(4, WIDTH),
    ),
    **each_of("Dropout LayerNorm Logistic noop sigmoid_activation softmax_activation", called_with()),
    **each_of("list2array list2padded list2ragged", called_with(on=matrices)),
    **each_of(
        "ragged2list reduce_first reduce_last reduce_max reduce_mean reduce_sum", called_with(on=ragged)
    ),
    **each_of("add concatenate tuplify", called_with(linear, linear)),
    "CauchySimilarity.v1": called_with(WIDTH, on=pair),
    # thinc gives `backprop_dish` the input of the layer, which has the right shape only if nO is nI.
    "Dish.v1": called_with(WIDTH, WIDTH),
    "Embed.v1": called_with(4, 10, on=ids),
    "HashEmbed.v1": called_with(4, 10, seed=1, on=ids),
    "LSTM.v1": called_with(4, WIDTH, on=padded, forward_only=WRONG_LSTM),
    "MultiSoftmax.v1": called_with((2, 3), WIDTH),
    "ParametricAttention.v1": called_with(WIDTH, on=ragged),
    "ParametricAttention.v2": called_with(nO=WIDTH, on=ragged),
    "Softmax.v2": called_with(4, WIDTH, temperature=2.0),
    "bidirectional.v1": called_with(
        lambda: LSTM(4, WIDTH), lambda: LSTM(4, WIDTH), on=padded, forward_only=WRONG_LSTM
    ),
    "chain.v1": called_with(linear, linear),
    "clone.v1": called_with(linear, 2),
    "expand_window.v1": called_with(2, on=ragged),
    "padded2list.v1": called_with(on=padded),
    "premap_ids.v1": called_with({3: 1, 7: 2}, column=0, on=id_column, forward_only=NO_GRADIENT),
    "remap_ids.v1": called_with({"bird": 1}, on=lambda ops: words(ops)[0]),
    "remap_ids.v2": called_with({3: 1, 7: 2}, column=0, on=id_column, forward_only=NO_GRADIENT),
    "residual.v1": called_with(linear),
    "resizable.v1": called_with(linear, resize_layer=resize_linear_weighted),
    "siamese.v1": called_with(linear, lambda: CauchySimilarity(WIDTH), on=pair),
    "strings2arrays.v1": called_with(on=words),
    "uniqued.v1": called_with(lambda: Embed(4, 10, column=0), on=id_column),
    "with_array.v1": called_with(linear, pad=2, on=matrices),
    "with_array2d.v1": called_with(linear, on=padded),
    "with_flatten.v2": called_with(lambda: with_array(linear()), on=nested),
    "with_getitem.v1": called_with(1, linear, on=pair),
    "with_list.v1": called_with(lambda: with_array(linear()), on=ragged),
    "with_padded.v1": called_with(lambda: with_array2d(linear()), on=matrices),
    "with_ragged.v1": called_with(lambda: with_array(linear()), on=matrices),
    "with_reshape.v1": called_with(linear, on=cube, forward_only="thinc gives the inner backprop three axes"),
    "spacy.CharEmbed.v1": called_with(3, 4, on=docs),
    "spacy.FeatureExtractor.v1": called_with(["ORTH", "LENGTH"], on=docs),
    "spacy.PrecomputableAffine.v1": called_with(
        4, WIDTH, 3, 2, forward_only="its backprop takes the parser's states, as in tests/nlp"
    ),
    "spacy.StaticVectors.v2": called_with(4, WIDTH, on=docs),
    "spacy.extract_spans.v1": called_with(on=spans),
    "spacy.mean_max_reducer.v1": called_with(4, on=ragged),
}

LEFT_OUT = {
    **dict.fromkeys(
        [
            "MXNetWrapper.v1",
            "PyTorchLSTM.v1",
            "PyTorchRNNWrapper.v1",
            "PyTorchWrapper.v1",
            "PyTorchWrapper.v2",
            "PyTorchWrapper.v3",
        ],
        "another framework does the work",
    ),
    **dict.fromkeys(
        ["SparseLinear.v1", "SparseLinear.v2", "spacy.extract_ngrams.v1", "with_cpu.v1"],
        "it runs on NumpyOps, whatever the backend of the model around it",
    ),
    "spacy-legacy.StaticVectors.v1": "spacy.StaticVectors.v2 calls the same ops",
    "spacy.TransitionModel.v1": "it gives a model for the parser to drive, as tests/nlp does",
    "with_flatten.v1": "it splits with the array library alone, and its gradient along the wrong axis",
}
