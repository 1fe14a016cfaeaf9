"""Fused forms of the layers that spaCy defines, which read docs on the host."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import repeat
from typing import Any

import numpy
from spacy.attrs import IDS, ORTH
from spacy.vectors import Mode, Vectors
from thinc.api import Model, NumpyOps
from thinc.types import Ragged

from ...device.arrays import Array
from ...device.base import Device
from ...fusion.batch import Batch, as_batch, as_matrix, export, gradient_rows, lengths_of, split
from ...fusion.parameters import gradient, parameter
from ...fusion.plan import (
    CHAIN,
    RESIZABLE,
    SPARSE_LINEAR,
    Fused,
    Result,
    Step,
    device_of,
    kind_at,
    original_of,
    thinc_forward,
    uses_tf32,
)
from ...fusion.registry import WITH_ARRAY
from ...fusion.steps.combinators import LIST_TO_RAGGED
from ...fusion.steps.tables import Table, embed, find_tables, sparse_linear
from ...ops.dropout import KEEP_ALL, draw
from ...ops.ends import take_rows
from ...ops.fused.embed import mask_columns
from ...ops.gemm import matmul
from ...ops.support.checks import F32, I64, on_host
from ...ops.support.sequences import offsets_of, ranges
from ...ops.tables import add_rows

FEATURES, STATIC_VECTORS, NGRAMS, SPANS, LISTENER = (
    import_module(f"spacy.{module}").forward
    for module in (
        "ml.featureextractor",
        "ml.staticvectors",
        "ml.extract_ngrams",
        "ml.extract_spans",
        "pipeline.tok2vec",
    )
)
_STATELESS = thinc_forward("logistic"), thinc_forward("softmax_activation")
HOST_OPS = NumpyOps()


def read_attributes(docs: Sequence[Any], attributes: Any) -> numpy.ndarray:
    """A row per token of the batch, or a value for a single attribute."""
    return numpy.concatenate([doc.to_array(attributes) for doc in docs])


def batch_id(docs: Sequence[Any]) -> int:
    """The number by which a listener knows its batch, without making an object of each token."""
    return sum(read_attributes(docs, ORTH).tolist()) if len(docs) else 0


def match_features(nodes: Sequence[Model], i: int) -> Step | str:
    columns = [IDS.get(name.upper()) if isinstance(name, str) else name for name in nodes[i].attrs["columns"]]
    if (
        kind_at(nodes, i + 1) is LIST_TO_RAGGED
        and kind_at(nodes, i + 2) is WITH_ARRAY
        and None not in columns
    ):
        tables = find_tables(nodes[i + 2].layers[0], len(columns))
        if tables:
            return Step(nodes[i : i + 3], partial(_embed_docs, tables, columns))
    return "it is fused only with hash embeddings of one width behind it, as in MultiHashEmbed"


def _embed_docs(tables: Sequence[Table], columns: list[int], docs: Any, is_train: bool) -> Result | None:
    lengths = lengths_of(docs)
    if not lengths.any():
        return None
    return embed(tables, [doc.to_array(columns) for doc in docs], lengths, is_train)


def match_static_vectors(nodes: Sequence[Model], i: int) -> Step:
    return Step(nodes[i : i + 1], partial(_static_vectors, nodes[i]))


def _static_vectors(node: Model, docs: Any, is_train: bool) -> Result | None:
    device, lengths, tf32 = device_of(node), lengths_of(docs), uses_tf32(node)
    if not lengths.any():
        return None
    vectors, W = docs[0].vocab.vectors, parameter(device, node, "W")
    if type(vectors) is not Vectors or W is None or not vectors.data.size or vectors.shape[1] != W.shape[1]:
        return None
    keys = read_attributes(docs, vectors.attr)
    dropout = draw(node.attrs.get("dropout_rate")) if is_train else KEEP_ALL
    looked_up = []

    def read(start: int, stop: int) -> Array:
        V, known = _look_up(device, vectors, keys[start:stop])
        if is_train:
            looked_up.append(V)
        return mask_columns(device, matmul(device, V, W, trans_b=True, tf32=tf32), dropout, known)

    def backprop(dY: Any) -> list[Any]:
        dY = mask_columns(device, gradient_rows(device, dY, (len(keys), len(W))), dropout)
        matmul(
            device,
            dY,
            looked_up[0],
            trans_a=True,
            out=gradient(device, node, "W"),
            accumulate=True,
            tf32=tf32,
        )
        return []

    return Batch(device, read(0, len(keys)) if is_train else read, lengths, True, len(W)), backprop


def _look_up(device: Device, vectors: Vectors, keys: numpy.ndarray) -> tuple[Array, Array]:
    """The keys' vectors, and whether each is known. As in spaCy, an unknown key reads the last row."""
    if vectors.mode != Mode.default:
        return device.dense(device.xp.asarray(vectors.get_batch(keys.tolist()), F32)), None
    rows = numpy.fromiter(map(vectors.key2row.get, keys.tolist(), repeat(-1)), I64, len(keys))
    known, table = device.upload((rows >= 0).astype("uint8")), as_matrix(device, vectors.data)
    if table is None or rows.max() >= len(table):
        return device.xp.asarray(vectors.data[rows], F32), known
    return take_rows(device, table, device.upload(rows % len(table))), known


def match_with_cpu(nodes: Sequence[Model], i: int) -> Step | str:
    """spaCy keeps its bag of words on the host only because thinc has no kernel for it."""
    node, inner = nodes[i], nodes[i].layers[0]
    if original_of(inner) in _STATELESS:
        return Step([node], lambda X, is_train: inner._func(node, export(X), is_train))
    layers = [layer for layer in inner.walk(order="dfs_pre") if original_of(layer) not in (CHAIN, RESIZABLE)]
    if [original_of(layer) for layer in layers] == [NGRAMS, SPARSE_LINEAR] and type(layers[1]._func) is Fused:
        return Step([node], partial(_bag_of_words, node, layers[0], layers[1]))
    return "it asks for the CPU"


def _bag_of_words(node: Model, ngrams: Model, linear: Model, docs: Any, is_train: bool) -> Result:
    if linear.ops.name != node.ops.name:
        linear._to_ops(node.ops)
    sizes, keys, lengths = range(2, ngrams.attrs["ngram_size"] + 1), [numpy.empty(0, "uint64")], []
    for doc in docs:
        words = doc.to_array([ngrams.attrs["attr"]])
        # thinc's ngrams fails on an empty doc.
        parts = [words, *(HOST_OPS.ngrams(size, words) for size in sizes if size <= len(words))]
        keys += parts
        lengths.append(sum(map(len, parts)))
    return sparse_linear(linear, numpy.concatenate(keys), None, numpy.array(lengths, I64))


def match_spans(nodes: Sequence[Model], i: int) -> Step:
    return Step(nodes[i : i + 1], partial(_extract_spans, device_of(nodes[i])))


def _extract_spans(device: Device, inputs: Any, is_train: bool) -> Result | None:
    batch, spans = as_batch(device, inputs[0]), inputs[1]
    if batch is None or not batch.is_ragged or not isinstance(spans, Ragged) or not spans.data.size:
        return None
    bounds, counts = (numpy.asarray(on_host(device, part), I64) for part in (spans.data, spans.lengths))
    if len(counts) != len(batch.lengths) or counts.sum() != len(bounds):
        return None
    starts = bounds[:, 0] + numpy.repeat(offsets_of(batch.lengths)[:-1], counts)
    lengths = bounds[:, 1] - bounds[:, 0]
    if lengths.min() < 0 or not lengths.any() or starts.min() < 0 or (starts + lengths).max() > batch.rows:
        return None
    rows = device.upload(ranges(starts, lengths))
    wrap, shape = batch.maker(), (batch.rows, batch.width)

    def backprop(dY: Any) -> tuple[Batch, Ragged]:
        dX = device.zeros(shape, F32)
        add_rows(device, dX, gradient_rows(device, dY, (len(rows), shape[1])), rows)
        return wrap(dX), spans

    return Batch(device, take_rows(device, batch.data, rows), lengths, True), backprop


def match_listener(nodes: Sequence[Model], i: int) -> Step:
    """Tensors on the device are mostly views that the next step knows. Others go up together."""

    def forward(docs: Any, is_train: bool) -> Result:
        listener: Any = nodes[i]
        device = device_of(listener)
        if is_train and listener._batch_id is not None and listener._batch_id == batch_id(docs):
            outputs, backprop = listener._outputs, listener._backprop
        else:
            outputs, backprop = LISTENER(listener, docs, is_train)
        if set(map(type, outputs)) - {device.array_type}:
            rows = device.upload(
                numpy.concatenate([on_host(device, tensor) for tensor in outputs], dtype=F32)
            )
            outputs = (
                Batch(device, rows, lengths_of(outputs), False)
                if rows.size
                else split(rows, lengths_of(outputs))
            )
        return outputs, lambda dY: backprop(export(dY))

    return Step(nodes[i : i + 1], forward)
