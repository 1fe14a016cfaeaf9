"""The ops on whole arrays: activations, softmax, maxout, products, tables and the optimizer's."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from .records import LAYOUTS, Data, Work, cross


class Block(NamedTuple):
    shape: tuple[int, ...]
    form: str = "dense"
    axis: int = -1


def views(*shape: int, forms: tuple[str, ...] = LAYOUTS) -> dict[str, Block]:
    return {form: Block(shape, form) for form in forms}


def arrays(n: int, kind: Block, data: Data) -> list:
    return [data.floats(data.shape(*kind.shape), kind.form) for _ in range(n)]


MATRICES = {
    "tiny": Block((2, 8)),
    "one huge row": Block((1, 2**24)),
    "millions of tiny rows": Block((2**21, 3)),
    "odd width": Block((1023, 97)),
    **views(4096, 1024),
}
ACTIVATIONS = (
    *("relu", "relu_k", "clipped_linear", "hard_sigmoid", "hard_tanh", "hard_swish", "hard_swish_mobilenet"),
    *("swish", "gelu", "gelu_approx", "mish", "dish", "sigmoid"),
)


def elementwise(op: str, n_arrays: int, kind: Block, data: Data) -> Work:
    return Work(partial(getattr(data.ops, op), *arrays(n_arrays, kind, data)))


def backprop_swish(kind: Block, data: Data) -> Work:
    dY, X = arrays(2, kind, data)
    # Stock's kernel needs Y in the layout of X.
    Y = data.xp.empty_like(X)
    Y[...] = X / (1 + data.xp.exp(-X))
    return Work(partial(data.ops.backprop_swish, dY, X, Y))


ELEMENTWISE = {
    **{op: partial(elementwise, op, 1) for op in (*ACTIVATIONS, "dsigmoid", "dtanh")},
    **{f"backprop_{op}": partial(elementwise, f"backprop_{op}", 2) for op in ACTIVATIONS},
    "backprop_swish": backprop_swish,
}

SOFTMAX_SHAPES = {
    **MATRICES,
    "a few wide rows": Block((8, 2**20)),
    "many rows of odd width": Block((16384, 1001)),
    "wide rows of odd width": Block((256, 50_257)),
    "float16": Block((4096, 1024), "float16"),
    **{f"images, axis {axis}": Block((32, 3, 256, 256), axis=axis) for axis in range(4)},
    "square, axis 0": Block((2048, 2048), axis=0),
    "millions of tiny rows, axis 0": Block((2**21, 3), axis=0),
    "two huge rows, axis 0": Block((2, 2**22), axis=0),
    "tiny slices, axis 1": Block((2**18, 5, 3), axis=1),
}


def along_axis(op: str, n_arrays: int, kind: Block, data: Data) -> Work:
    return Work(partial(getattr(data.ops, op), *arrays(n_arrays, kind, data), axis=kind.axis))


SOFTMAX = {op: partial(along_axis, op, n) for op, n in (("softmax", 1), ("backprop_softmax", 2))}

PIECES = {
    "tiny": Block((2, 4, 2)),
    "one huge row": Block((1, 2**17, 3)),
    "millions of tiny rows": Block((2**21, 1, 2)),
    "odd width": Block((1023, 97, 5)),
    "one piece": Block((4096, 256, 1)),
    "1,024 pieces": Block((256, 64, 1024)),
    "1,024 pieces, few rows": Block((4, 16, 1024)),
    **views(4096, 96, 3),
}


def backprop_maxout(kind: Block, data: Data) -> Work:
    rows, width, pieces = data.shape(*kind.shape)
    dY, which = data.floats((rows, width), kind.form), data.integers((rows, width), pieces)
    return Work(partial(data.ops.backprop_maxout, dY, which, pieces))


MAXOUT = {"maxout": partial(elementwise, "maxout", 1), "backprop_maxout": backprop_maxout}

# The shape is (m, k, n), for an (m, k) matrix times a (k, n) one.
PRODUCTS = {
    "tiny": Block((2, 8, 4)),
    "one row of 8,192": Block((1, 8192, 8192)),
    "one column": Block((8192, 4096, 1)),
    "millions of tiny rows": Block((2**21, 4, 3)),
    "one long sum": Block((3, 2**20, 2)),
    "a small result of long sums": Block((32, 4096, 32)),
    "outer product": Block((2048, 1, 2048)),
    "odd and small": Block((127, 97, 33)),
    "odd and large": Block((1023, 1025, 769)),
    "float16, tiny": Block((2, 8, 4), "float16"),
    "float16, odd": Block((1023, 1025, 769), "float16"),
    "float16, 4,096 square": Block((4096, 4096, 4096), "float16"),
    **views(1024, 1024, 256),
}


def product(how: str, kind: Block, data: Data) -> Work:
    m, k, n = data.shape(*kind.shape)
    x = data.floats((k, m) if how == "trans1" else (m, k), kind.form)
    y = data.floats((n, k) if how in ("trans2", "x, W.T") else (k, n), kind.form)
    options = {how: True} if how.startswith("trans") else {}
    return Work(partial(data.ops.gemm, x, y.T if how == "x, W.T" else y, **options))


GEMM = {f"gemm({how})": partial(product, how) for how in ("x, y", "x, W.T", "trans1", "trans2")}


class Lookup(NamedTuple):
    n_ids: int
    table_rows: int
    width: int
    form: str = "dense"


LOOKUPS = {
    "tiny": Lookup(4, 16, 8),
    "1,024 rows of 96": Lookup(1024, 5000, 96),
    "32,768 rows of 96": Lookup(32_768, 5000, 96),
    "few duplicates": Lookup(32_768, 2**19, 32),
    "many duplicates": Lookup(32_768, 8, 96),
    "one id throughout": Lookup(32_768, 1, 96),
    "a million tiny rows": Lookup(2**20, 5000, 2),
    "odd width": Lookup(4099, 1001, 97),
    **{form: Lookup(4096, 5000, 96, form) for form in LAYOUTS},
}
SCATTERED = LOOKUPS | {
    "8 rows of a million": Lookup(8, 16, 2**20),
    "16 million ids into one short column": Lookup(2**24, 5000, 1),
    "16 million ids into one long column": Lookup(2**24, 2**20, 1),
}


def gather_add(kind: Lookup, data: Data) -> Work:
    n_ids, table_rows, width = data.shape(*kind[:3])
    table, ids = data.floats((table_rows, width), kind.form), data.integers((n_ids, 4), table_rows)
    return Work(partial(data.ops.gather_add, table, ids))


def scatter_add(kind: Lookup, data: Data) -> Work:
    n_ids, table_rows, width = data.shape(*kind[:3])
    table, ids = data.floats((table_rows, width)), data.integers((n_ids,), table_rows)
    values = data.floats((n_ids, width), kind.form)
    return in_place(partial(data.ops.scatter_add, table, ids, values), table)


def in_place(call: Callable[[], object], *changed: object) -> Work:
    return Work(lambda: (call(), changed)[1])


VECTORS = {
    "tiny": Block((8,)),
    "huge": Block((2**24,)),
    "odd size": Block((99_991,)),
    "unaligned": Block((2**22,), "unaligned"),
}
WEIGHTS = VECTORS | views(2048, 1024, forms=("transposed", "sliced"))


def adam(kind: Block, data: Data) -> Work:
    weights, gradient, mom1, mom2 = arrays(4, kind, data)
    mom2[...] = mom2 * mom2 + 1
    call = partial(data.ops.adam, weights, gradient, mom1, mom2, 0.9, 0.999, 1e-8, 0.1)
    return in_place(call, weights, mom1, mom2)


def clip_gradient(kind: Block, data: Data) -> Work:
    (gradient,) = arrays(1, kind, data)
    # The threshold keeps falling, so that every call has to clip.
    thresholds = (0.99**calls for calls in count())
    return Work(lambda: data.ops.clip_gradient(gradient, next(thresholds)))


def update_averages(kind: Block, data: Data) -> Work:
    averages, weights = arrays(2, kind, data)
    return in_place(partial(data.ops.update_averages, averages, weights, 90), averages)


def keys(kind: Block, data: Data) -> object:
    # Stock's hash reads eight bytes for each id, whatever their dtype.
    skipped = int(kind.form == "unaligned")
    return data.integers((data.size(kind.shape[0]) + skipped,), 2**64, "uint64")[skipped:]


def hash_ids(kind: Block, data: Data) -> Work:
    return Work(partial(data.ops.hash, keys(kind, data), 1))


def ngrams(kind: Block, data: Data) -> Work:
    return Work(partial(data.ops.ngrams, 3, keys(kind, data)))


KEYS = VECTORS | {"huge": Block((2**21,)), "unaligned": Block((2**18,), "unaligned")}
# Stock encodes positions on the host, so these are small.
OUTPUTS = {
    "tiny": Block((8, 8)),
    "one wide row": Block((1, 2**16)),
    "many tiny rows": Block((2**12, 2)),
    "odd width": Block((255, 97)),
}


def dropout_mask(kind: Block, data: Data) -> Work:
    call = partial(data.ops.get_dropout_mask, data.shape(*kind.shape), 0.25)
    return Work(call, check=lambda: call().max())


def position_encode(kind: Block, data: Data) -> Work:
    return Work(partial(data.ops.position_encode, *data.shape(*kind.shape)))


def alloc(kind: Block, data: Data) -> Work:
    return Work(partial(data.ops.alloc, data.shape(*kind.shape)))


def reshape(kind: Block, data: Data) -> Work:
    return Work(partial(data.ops.reshape, *arrays(1, kind, data), (-1,)))


def by_name(*builders: Callable[..., Work]) -> dict[str, Callable[..., Work]]:
    return {build.__name__: build for build in builders}


DENSE_MATRICES = {name: kind for name, kind in MATRICES.items() if kind.form == "dense"}
CASES = [
    *cross("Activations", ELEMENTWISE, MATRICES, every=2),
    *cross("Softmax", SOFTMAX, SOFTMAX_SHAPES),
    *cross("Maxout", MAXOUT, PIECES),
    *cross("Products", GEMM, PRODUCTS),
    # Stock gives each id's whole row to one thread.
    *cross("Tables and hashing", by_name(gather_add), LOOKUPS | {"8 wide rows": Lookup(8, 16, 2**15)}),
    *cross("Tables and hashing", {"hash": hash_ids}, KEYS),
    *cross("Tables and hashing", by_name(ngrams), KEYS, stock_fault="truncates to int32"),
    *cross("scatter_add", by_name(scatter_add), SCATTERED),
    *cross("The optimizer's ops", by_name(adam, clip_gradient, update_averages), WEIGHTS),
    *cross("New arrays", {"get_dropout_mask": dropout_mask, "alloc": alloc}, DENSE_MATRICES),
    *cross("New arrays", by_name(position_encode), OUTPUTS),
    *cross("New arrays", by_name(reshape), {name: MATRICES[name] for name in ("tiny", "transposed")}),
]
