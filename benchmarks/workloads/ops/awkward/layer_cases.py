"""The fused layers, and the inputs that each is given."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from thinc import api
from thinc.api import Model, chain
from thinc.types import Ragged

from .layer_work import DROP, cases
from .records import LAYOUTS, Data, Lengths
from .sequence_cases import LSTM_BATCHES, LSTM_FAULT, ragged, rows_and_lengths

TABLE_ROWS = 5000


class Rows(NamedTuple):
    count: int
    nI: int
    nO: int
    form: str = "dense"


ROWS = {
    "tiny": Rows(2, 8, 8),
    "one wide row": Rows(1, 2**14, 16),
    "a million tiny rows": Rows(2**20, 8, 8),
    "wide output": Rows(4, 16, 2**14),
    "odd width": Rows(1023, 97, 33),
    **{form: Rows(4096, 96, 96, form) for form in LAYOUTS},
}
# For the layers that keep their input's width.
SAME_WIDTH = {name: kind for name, kind in ROWS.items() if name != "wide output"}
SQUARE = SAME_WIDTH | {"one wide row": Rows(1, 384, 384)}


def feed_matrix(make: Callable[..., Model], kind: Rows, data: Data) -> tuple[Model, Any]:
    rows, nI, nO = data.shape(*kind[:3])
    return make(nO, nI), data.floats((rows, nI), kind.form)


def feed_same_width(make: Callable[..., Model], kind: Rows, data: Data) -> tuple[Model, Any]:
    rows, width = data.shape(*kind[:2])
    return make(width), data.floats((rows, width), kind.form)


def ours(name: str, *arguments: object) -> Model:
    return api.registry.layers.get(f"ops_plugin.{name}.v1")(*arguments)


def fixed(make: Callable[..., Model], *arguments: object) -> Callable[[int], Model]:
    """For a layer that need not know its width."""
    return lambda width: make(*arguments)


def relu(width: int) -> Model:
    return api.Relu(width, width)


def encoder_block(width: int) -> Model:
    maxout = api.Maxout(width, 3 * width, normalize=True, dropout=DROP)
    return api.residual(chain(api.expand_window(1), maxout))


WITH_OPTIONS = (
    *("Relu", "Gelu", "Swish", "Dish", "Mish", "HardSwish", "HardSwishMobilenet"),
    *("ClippedLinear", "ReluK", "HardTanh", "HardSigmoid", "Maxout"),
)
DENSE = {name: getattr(api, name) for name in (*WITH_OPTIONS, "Sigmoid")}
NORMALIZED = {
    f"{name}+norm+dropout": partial(DENSE[name], normalize=True, dropout=DROP) for name in WITH_OPTIONS
}
OUTPUT_LAYERS = {
    "Linear": api.Linear,
    "Softmax": api.Softmax,
    "MultiSoftmax": lambda nO, nI: api.MultiSoftmax((3, nO - 3), nI),
}
STATELESS = {
    "sigmoid_activation": fixed(api.sigmoid_activation),
    "Logistic": fixed(api.Logistic),
    **{name: fixed(ours, name) for name in ("LeakyReLU", "ELU", "Softplus", "HardShrink", "SoftShrink")},
    "Threshold": fixed(ours, "Threshold", 0.5, -1.0),
    "PReLU": partial(ours, "PReLU"),
}
ON_ROWS = {
    "softmax_activation": fixed(api.softmax_activation),
    "LayerNorm": api.LayerNorm,
    "GroupNorm": lambda width: ours("GroupNorm", 1 if width % 2 else 2, width),
    "Dropout": fixed(api.Dropout, DROP),
    "expand_window": fixed(api.expand_window, 1),
}
COMBINED = {
    "residual": lambda width: api.residual(relu(width)),
    # thinc adds into the first branch's output, which would spoil its own gradient of a Relu there.
    "add": lambda width: api.add(api.Linear(width, width), relu(width)),
    "clone": lambda width: api.clone(relu(width), 3),
    "concatenate": lambda width: api.concatenate(relu(width), api.Linear(width, width)),
    "encoder": lambda width: api.clone(encoder_block(width), 2),
}

IDS = {
    "tiny": Rows(4, 16, 8),
    "a million ids": Rows(2**20, TABLE_ROWS, 4),
    "wide rows": Rows(8, 16, 2**13),
    "few duplicates": Rows(1024, TABLE_ROWS, 96),
    "many duplicates": Rows(32_768, 8, 96),
    "odd width": Rows(4099, 1001, 97),
}
EMBEDDINGS = {"Embed": partial(api.Embed, dropout=DROP), "HashEmbed": partial(api.HashEmbed, seed=1)}


def feed_ids(make: Callable[..., Model], kind: Rows, data: Data) -> tuple[Model, Any]:
    n_ids, table_rows, width = data.shape(*kind[:3])
    return make(width, table_rows), data.integers((n_ids,), table_rows)


# The time that stock takes to find its sequences grows with the square of their number.
SEQUENCES = {
    "tiny": Lengths(2, 3, 8),
    "one long among many short": Lengths(2048, 8, 32, one_long=2**12),
    "many tiny sequences": Lengths(2**17, 3, 4),
    "odd width": Lengths(129, 40, 97),
    "sliced": Lengths(256, 40, 96, form="sliced"),
}
LISTS = {
    "tiny": Lengths(2, 3, 8),
    "1,000 tiny arrays": Lengths(1000, 3, 4),
    "one long among many short": Lengths(64, 8, 33, one_long=2048),
}
WIDE_LISTS = LISTS | {"4 very wide arrays": Lengths(4, 2, 2**18)}


def feed_ragged(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    return make(data.size(kind.width)), Ragged(*ragged(kind, data))


def feed_list(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    return make(data.size(kind.width)), data.split(*rows_and_lengths(kind, data))


def feed_two_lists(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    model, Xs = feed_list(make, kind, data)
    return model, [Xs[: len(Xs) // 2], Xs[len(Xs) // 2 :]]


def feed_pair(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    model, Xs = feed_list(make, kind, data)
    return model, (Xs, Xs[0])


def feed_lists_of_ids(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    lengths, table_rows = data.lengths(kind), data.size(TABLE_ROWS)
    ids = data.integers((int(lengths.sum()),), table_rows)
    return api.with_array(make(data.size(kind.width), table_rows)), data.split(ids, lengths)


def feed_features(make: Callable[..., Model], kind: Lengths, data: Data) -> tuple[Model, Any]:
    lengths = data.lengths(kind)
    shape = (int(lengths.sum()),)
    features = data.integers(shape, 2**64, "uint64"), data.floats(shape), data.xp.asarray(lengths)
    model = make(data.size(kind.width), 2**12)
    # thinc's own layer needs its weights on the host.
    return model if data.is_ours else api.with_cpu(model, data.ops), features


def on_each(width: int) -> Model:
    return api.with_array(relu(width))


POOLING = {
    **{
        f"reduce_{name}": fixed(getattr(api, f"reduce_{name}"))
        for name in ("sum", "mean", "max", "first", "last")
    },
    "ParametricAttention": api.ParametricAttention,
    "expand_window(Ragged)": fixed(api.expand_window, 1),
    "with_array(Ragged)": on_each,
}
WRAPPERS = {
    "with_array": on_each,
    "with_ragged": lambda width: api.with_ragged(on_each(width)),
    "with_padded": lambda width: api.with_padded(api.with_array(api.sigmoid_activation())),
    "residual(list)": lambda width: api.residual(on_each(width)),
    "Dropout(list)": fixed(api.Dropout, DROP),
}
CONVERTERS = {"list2ragged": fixed(api.list2ragged), "list2array": fixed(api.list2array)}
FROM_RAGGED = {
    "with_list": lambda width: api.with_list(on_each(width)),
    "ragged2list": fixed(api.ragged2list),
}
NESTED = {"with_flatten": lambda width: api.with_flatten_v2(on_each(width))}
PAIRED = {"with_getitem": lambda width: api.with_getitem(0, on_each(width))}
LSTMS = {
    "LSTM": lambda width: api.with_padded(api.LSTM(width, width)),
    "BiLSTM": lambda width: api.with_padded(api.LSTM(2 * width, width, bi=True, depth=2)),
}
LISTS_OF_IDS = {f"with_array({name})": make for name, make in EMBEDDINGS.items()}

CASES = [
    *cases("Dense layers", feed_matrix, OUTPUT_LAYERS, ROWS),
    *cases("Dense layers", feed_matrix, DENSE, ROWS, every=4),
    *cases("Dense layers", feed_matrix, NORMALIZED, ROWS, every=4),
    *cases("Activation and norm layers", feed_same_width, STATELESS, SAME_WIDTH, every=4),
    *cases("Activation and norm layers", feed_same_width, ON_ROWS, SAME_WIDTH),
    *cases("Combined layers", feed_same_width, COMBINED, SQUARE, every=2),
    *cases("Embedding layers", feed_ids, EMBEDDINGS, IDS),
    *cases("Embedding layers", feed_lists_of_ids, LISTS_OF_IDS, LISTS),
    *cases("Embedding layers", feed_features, {"SparseLinear": api.SparseLinear_v2}, LISTS),
    *cases("Layers on Ragged", feed_ragged, POOLING, SEQUENCES),
    *cases("Layers on lists", feed_list, WRAPPERS, LISTS),
    *cases("Layers on lists", feed_list, CONVERTERS, WIDE_LISTS),
    *cases("Layers on lists", feed_ragged, FROM_RAGGED, LISTS),
    *cases("Layers on lists", feed_two_lists, NESTED, LISTS),
    *cases("Layers on lists", feed_pair, PAIRED, LISTS),
    *cases(
        "LSTM",
        feed_list,
        LSTMS,
        LSTM_BATCHES | {"many tiny sequences": LISTS["1,000 tiny arrays"]},
        stock_fault=LSTM_FAULT,
    ),
]
