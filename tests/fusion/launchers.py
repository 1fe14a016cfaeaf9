"""Small checks that reach the kernels of the fused layers."""

from unittest import mock

import numpy as np
from thinc import api
from thinc.api import NumpyOps, use_ops

from ops_plugin import accelerate
from ops_plugin.ops.dropout import draw
from ops_plugin.ops.fused import losses, optimizer, spans
from ops_plugin.ops.fused.classes import TIED, best_classes
from ops_plugin.ops.fused.dense import bias_sums, drop_out
from ops_plugin.ops.fused.embed import Lookup
from ops_plugin.ops.fused.floret import Hashing, floret_vectors
from ops_plugin.ops.fused.product import Product
from ops_plugin.ops.support.packing import upload_together

from .compare import assert_close, exercise, host, noise, place, randomize, weights


def check_trains(ops, build, X):
    results = []
    for backend in ("numpy", ops.name):
        with use_ops(backend):
            model = randomize(build().initialize())
            if backend == ops.name:
                accelerate(model)
            results.append(exercise(model, X))
            model.finish_update(api.Adam(0.01, eps=0.1))
            results.append(weights(model))
    assert_close(results[2:], results[:2])


def check_blocks(ops):
    def build(width):
        maxout = api.Maxout(width, 3 * width, 3, normalize=True)
        blocks = api.residual(api.chain(api.expand_window(1), maxout)), api.Mish(width, width)
        return api.with_array(api.chain(*blocks, api.Linear(width, width)), pad=2)

    for width in (8, 7):
        check_trains(ops, lambda w=width: build(w), [noise(n, width, seed=n) for n in (5, 0, 1, 40)])


def check_plain_layers(ops):
    def build(width):
        sums = api.residual(api.add(api.Linear(width, width), api.Gelu(width, width)))
        return api.chain(api.Embed(width, 11), sums)

    for width in (8, 7):
        check_trains(ops, lambda w=width: build(w), np.arange(-11, 11, dtype="int64"))
        device, X = ops._device, noise(3, width)
        np.random.seed(0)
        Y = host(drop_out(device, device.upload(X), draw(0.5)))
        assert 0 < np.count_nonzero(Y) < Y.size
        assert_close(Y, 2 * X * (Y != 0))


def check_attention(ops):
    def build(width):
        model = api.ParametricAttention(width)
        model.initialize(X=api.Ragged(model.ops.alloc2f(1, width), model.ops.asarray1i([1])))
        return model

    for width in (8, 7):
        check_trains(ops, lambda w=width: build(w), api.Ragged(noise(9, width), np.array([4, 0, 5], "int32")))
    for width, lengths in ((7, [4, 0, 300, 1]), (260, [9, 3]), (8, [1025, 5])):
        X = api.Ragged(noise(sum(lengths), width), np.array(lengths, "int32"))
        check_trains(ops, lambda w=width: api.chain(build(w), api.reduce_sum()), X)
    # A sequence that is too long to be replayed takes another kernel.
    check_trains(ops, lambda: build(8), api.Ragged(noise(1030, 8), np.array([1025, 5], "int32")))


def check_padding(ops):
    for width in (8, 7):
        X = [noise(n, width, seed=n) for n in (5, 0, 1, 5)]
        check_trains(ops, lambda w=width: api.with_padded(api.with_array2d(api.Linear(w, w))), X)


def check_sparse_linear(ops):
    keys = np.random.default_rng(0).integers(0, 2**64, 150, "uint64")
    X = keys, noise(150), np.array([9, 0, 141], "int32")
    check_trains(ops, lambda: api.SparseLinear_v2(3, length=50), X)


def check_embeddings(ops):
    device, ids = ops._device, np.random.default_rng(0).integers(0, 2**64, (9, 2), "uint64")
    for width in (8, 7):
        E, dY = noise(11, width), noise(9, width)
        rows = NumpyOps().hash(ids[:, 1].copy(), 5) % len(E)
        np.random.seed(0)
        lookup = Lookup(device, [(device.upload(E), 5, 1)], [ids[:2], ids[2:]], draw(0.5))
        Y, dE, expected = host(lookup.embed(0, 9)), device.zeros(E.shape, "float32"), np.zeros_like(E)
        mask = 2 * Y.any(axis=0)
        assert 0 < np.count_nonzero(mask) < width
        lookup.backprop(dE, device.upload(dY))
        np.add.at(expected, rows, (dY * mask)[:, None])
        assert_close([Y, host(dE)], [E[rows].sum(axis=1) * mask, expected])


def check_classes(ops):
    device, scores = ops._device, noise(3, 70)
    scores[0, [40, 66]], scores[1, 35] = 9, np.nan
    assert best_classes(device, device.upload(scores)).tolist() == scores.argmax(axis=1).tolist()
    marked = best_classes(device, device.upload(scores), marks_ties=True)
    assert marked.tolist() == [TIED, 35, scores[2].argmax()]


def check_floret(ops):
    """The longest word has more than two of the hash's blocks of 16 bytes."""
    from spacy.vectors import Vectors

    device, words = ops._device, ["a", "käännöksessämme", "한국어😀", "x" * 37]
    spelled = [f"<{word}>".encode() for word in words]
    offsets = np.cumsum([0, *map(len, spelled)], dtype="int64")
    text = device.upload(np.frombuffer(b"".join(spelled), "uint8"))
    bounds = device.upload(np.column_stack([offsets[:-1], offsets[1:]]))
    for width in (8, 7):
        table, hashing = noise(101, width), Hashing(2, 4, 3, 9)
        with use_ops("numpy"):
            vectors = Vectors(data=table, mode="floret", minn=2, maxn=4, hash_count=3, hash_seed=9)
            expected = vectors.get_batch(words)
        addresses = map(device.address, (text, bounds))
        assert_close(host(floret_vectors(device, device.upload(table), hashing, *addresses, 4)), expected)


def check_spans(ops):
    device, scores = ops._device, noise(300, 5)
    scores[0, [1, 3]], scores[1, 2] = 9, np.nan
    tops, classes = spans.top_scores_and_classes(device, device.upload(scores))
    np.testing.assert_array_equal(
        [tops, spans.top_scores(device, device.upload(scores))], [scores.max(axis=1)] * 2
    )
    assert classes.tolist() == scores.argmax(axis=1).tolist()
    # Three spans of two rows, a run with none, and one span of all the rows.
    buffer, addresses = upload_together(device, *map(np.int64, ([0, 3, 3, 4], [1, 9, 0], [2, 7, 9])))
    runs = spans.DeviceRuns(addresses, 3, 4, buffer)
    for width in (8, 7):
        X = noise(9, width)
        pooled = spans.pool_spans(device, device.upload(X), runs, spans.POOLINGS[::-1], 1, 4)
        expected = [np.hstack([S.max(0), S.mean(0), S.sum(0), S[-1], S[0]]) for S in (X[2:4], X[3:5], X)]
        assert_close(host(pooled), np.array(expected))
        check_ngram_gradients(device, X)


def check_ngram_gradients(device, X):
    """For texts of 2, 0 and 7 rows, and n-grams of 3 and 1."""
    counts, starts, lengths = [0, 2, 0, 0, 5, 7], [0, 0, 2, 2, 2, 2], [3, 1] * 3
    buffer, addresses = upload_together(device, *map(np.int64, (np.cumsum([0, *counts]), starts, lengths)))
    runs, width = spans.DeviceRuns(addresses, 6, 14, buffer), X.shape[1]
    which, dY, expected = device.empty((14, width), "int32"), noise(14, 5 * width), np.zeros_like(X)
    spans.pool_spans(device, device.upload(X), runs, spans.POOLINGS, 0, 14, which)
    dX = spans.backprop_pooled_ngrams(device, X.shape, device.upload(dY), which, runs, 2, spans.POOLINGS)
    all_rows = [
        slice(at + i, at + i + n)
        for at, n, count in zip(starts, lengths, counts, strict=True)
        for i in range(count)
    ]
    for rows, (first, last, total, mean, top) in zip(all_rows, dY.reshape(14, 5, width), strict=True):
        expected[rows.start] += first
        expected[rows.stop - 1] += last
        expected[rows] += total + mean / len(X[rows]) + top * (X[rows] == X[rows].max(axis=0))
    assert_close(host(dX), expected)


def check_products(ops):
    """The sizes end inside tiles. The long ones are too much for our own kernels."""
    device = ops._device
    for rows, nO, nI in ((70, 35, 33), (1, 1, 1), (2, 4, 6200), (2, 3, 6200), (6200, 3, 3)):
        X, W, b, dZ = noise(rows, nI), noise(nO, nI, seed=1) / nI, noise(nO), noise(rows, nO, seed=2) / rows
        at_X, at_W, at_b, at_dZ, dW, db = map(device.upload, (X, W, b, dZ, W, b))
        product = Product(device.address(at_W), nO, nI, False)
        Z, dX = (
            product.forward(device, at_X, at_b),
            product.backprop(device, dW, at_dZ, at_X, bias_sums(device, db, at_dZ)),
        )
        assert_close(host([Z, dX, dW, db]), [X @ W.T + b, dZ @ W, W + dZ.T @ X, b + dZ.sum(axis=0)])


def check_losses(ops):
    device, both = ops._device, losses.Wanted(gradient=True, loss=True)
    guesses, labels = NumpyOps().softmax(noise(900, 5)), np.arange(900) % 5
    expected = api.CategoricalCrossentropy(missing_value=2)(guesses, labels)
    for truths in (labels.astype("int32"), labels.astype("int64"), np.eye(5, dtype="float32")[labels]):
        parts, truth_parts = (place(ops, np.split(array, [7, 7])) for array in (guesses, truths))
        truths = losses.Truths(truth_parts, missing=2)
        outcome, report = losses.categorical(device, parts, truths, [7, 7, 900], 900, both)
        assert not report.read().has_bad_index
        assert_close(host(outcome), host(expected))
    truths = (np.arange(guesses.size) % 7 % 3).astype("uint8").reshape(guesses.shape)
    errors = (guesses - (truths == 1)) * (truths != losses.UNKNOWN) * np.where(truths[:, -1:] == 1, 0.5, 1)
    loss, found = losses.binary_errors(device, device.upload(guesses), truths, 0.5)
    assert_close([loss, host(found)], [float(np.square(errors).sum()), errors.astype("float32")])
    for width in (3, losses.NARROW_ROW + 1, losses.WARP_ROW + 1):
        pair = noise(3, width), noise(3, width, seed=1)
        assert_close(
            host(losses.l2_distance(device, *place(ops, pair), 3, both)), host(api.L2Distance()(*pair))
        )
        outcome = losses.cosine_distance(device, *place(ops, pair), True, 3, both)
        assert_close(host(outcome), host(api.CosineDistance()(*pair)))
    for n_rows in (1, 9):
        guesses, truths = noise(n_rows, 512), (np.arange(2 * n_rows) * 255).astype("uint8").reshape(-1, 2)
        difference = guesses - np.eye(256, dtype="float32")[truths].reshape(n_rows, -1)
        outcome = losses.byte_distance(device, *place(ops, (guesses, truths)))
        assert_close(host(outcome), host((difference / n_rows, (difference**2).sum())))


def check_concatenation(ops):
    check_trains(ops, lambda: api.concatenate(*[api.Linear(width, 4) for width in (3, 260, 1)]), noise(5, 4))


def check_large_tensors(ops):
    with mock.patch.object(optimizer, "MOST_CHUNKS", 1):
        check_trains(ops, lambda: api.Linear(7, 901), noise(5, 901))


LAUNCHERS = {
    "large_tensors": check_large_tensors,
    "concatenation": check_concatenation,
    "attention": check_attention,
    "blocks": check_blocks,
    "plain_layers": check_plain_layers,
    "padding": check_padding,
    "sparse_linear": check_sparse_linear,
    "embeddings": check_embeddings,
    "classes": check_classes,
    "floret": check_floret,
    "spans": check_spans,
    "layer_products": check_products,
    "losses": check_losses,
}
