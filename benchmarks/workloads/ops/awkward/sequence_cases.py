"""The ops on sequences: windows, reductions, lists of arrays and the LSTM."""

from functools import partial

import numpy
from thinc.types import Padded

from .records import LAYOUTS, Data, Lengths, Work, cross

# Stock gives a whole sequence to one thread, at about a tenth of a second for a million values.
SEQUENCES = {
    "tiny": Lengths(2, 3, 8),
    "one huge row": Lengths(1, 1, 2**17),
    "one long sequence": Lengths(1, 1, 2, one_long=2**17),
    "one long among many short": Lengths(4096, 8, 32, one_long=2**13),
    "a million tiny sequences": Lengths(2**20, 3, 4),
    "odd width": Lengths(129, 40, 97),
    "float16": Lengths(16, 40, 96, form="float16"),
    **{form: Lengths(256, 40, 96, form=form) for form in LAYOUTS},
}
LSTM_FAULT = "computes one sequence, and can crash"


def ragged(kind: Lengths, data: Data, n_arrays: int = 1, times_as_wide: int = 1) -> tuple:
    """Arrays with a row for each item, and then the lengths."""
    lengths = data.lengths(kind)
    shape = int(lengths.sum()), data.size(kind.width) * times_as_wide
    return *(data.floats(shape, kind.form) for _ in range(n_arrays)), data.xp.asarray(lengths)


def over_sequences(op: str, n_arrays: int, kind: Lengths, data: Data) -> Work:
    return Work(partial(getattr(data.ops, op), *ragged(kind, data, n_arrays)))


def windows(op: str, times_as_wide: int, kind: Lengths, data: Data) -> Work:
    X, lengths = ragged(kind, data, times_as_wide=times_as_wide)
    return Work(partial(getattr(data.ops, op), X, 1, lengths=lengths if len(lengths) > 1 else None))


def backprop_reduction(name: str, kind: Lengths, data: Data) -> Work:
    lengths = data.lengths(kind)
    dY, ends = data.floats((len(lengths), data.size(kind.width)), kind.form), lengths.cumsum()
    # These have the dtypes that stock's forward methods give.
    places = {"first": numpy.append(0, ends).astype("int32"), "last": ends - 1}.get(name, lengths)
    saved = [data.xp.asarray(places)]
    if name == "max":
        saved.insert(0, data.integers(dY.shape, 2**30) % saved[0][:, None])
    return Work(partial(getattr(data.ops, f"backprop_reduce_{name}"), dY, *saved))


REDUCTIONS = ("sum", "mean", "max", "first", "last")
WINDOWS = {op: partial(windows, op, times) for op, times in (("seq2col", 1), ("backprop_seq2col", 3))}
REDUCING = {
    **{f"reduce_{name}": partial(over_sequences, f"reduce_{name}", 1) for name in REDUCTIONS},
    **{f"backprop_reduce_{name}": partial(backprop_reduction, name) for name in REDUCTIONS},
}
SOFTMAX = {
    op: partial(over_sequences, op, n)
    for op, n in (("softmax_sequences", 1), ("backprop_softmax_sequences", 2))
}

LISTS = {
    "tiny": Lengths(2, 3, 8),
    "20,000 tiny arrays": Lengths(20_000, 3, 4),
    "4 very wide arrays": Lengths(4, 2, 2**20),
    "one long among many short": Lengths(256, 8, 32, one_long=2048),
    "odd width": Lengths(129, 40, 97),
    **{form: Lengths(64, 40, 96, form=form) for form in LAYOUTS},
}


def rows_and_lengths(kind: Lengths, data: Data) -> tuple:
    lengths = data.lengths(kind)
    return data.floats((int(lengths.sum()), data.size(kind.width)), kind.form), lengths


def joining(op: str, kind: Lengths, data: Data) -> Work:
    return Work(partial(getattr(data.ops, op), data.split(*rows_and_lengths(kind, data))))


def unflatten(kind: Lengths, data: Data) -> Work:
    return Work(partial(data.ops.unflatten, *rows_and_lengths(kind, data)))


def unpad(kind: Lengths, data: Data) -> Work:
    lengths = data.lengths(kind).tolist()
    padded = data.floats((len(lengths), max(lengths), data.size(kind.width)), kind.form)
    return Work(partial(data.ops.unpad, padded, lengths))


def padded2list(kind: Lengths, data: Data) -> Work:
    return Work(partial(data.ops.padded2list, padded(kind, data)))


def size_at_t(lengths: numpy.ndarray) -> numpy.ndarray:
    return (lengths > numpy.arange(lengths.max())[:, None]).sum(1, dtype="int32")


def padded(kind: Lengths, data: Data) -> Padded:
    lengths = numpy.sort(data.lengths(kind))[::-1].copy()
    values = data.floats((int(lengths[0]), len(lengths), data.size(kind.width)), kind.form)
    indices = data.random.permutation(len(lengths)).astype("int32")
    return Padded(values, *map(data.xp.asarray, (size_at_t(lengths), lengths, indices)))


BATCHING = {
    **{op: partial(joining, op) for op in ("flatten", "pad", "list2padded")},
    **{build.__name__: build for build in (unflatten, unpad, padded2list)},
}

LSTM_BATCHES = {
    "tiny": Lengths(2, 3, 8),
    "one long among many short": Lengths(64, 8, 32, one_long=256),
    "many tiny sequences": Lengths(2**14, 3, 8),
    "odd width": Lengths(33, 20, 97),
}


def lstm(op: str, kind: Lengths, data: Data) -> Work:
    sizes, width = size_at_t(data.lengths(kind)), data.size(kind.width)
    X, start = data.floats((int(sizes.sum()), width)), data.floats((1, 1, width))
    params = data.floats((8 * width * (width + 1),)) / width
    if op != "backprop_lstm":
        return Work(partial(getattr(data.ops, op), params, start, start, X, sizes))
    _, state = data.ops.lstm_forward_training(params, start, start, X, sizes)
    return Work(partial(data.ops.backprop_lstm, data.floats(X.shape), sizes, params, state))


LSTM = {op: partial(lstm, op) for op in ("lstm_forward_inference", "lstm_forward_training", "backprop_lstm")}

CASES = [
    *cross("Softmax", SOFTMAX, SEQUENCES),
    *cross("Windows", WINDOWS, SEQUENCES),
    *cross("Reductions", REDUCING, SEQUENCES),
    *cross("Lists and padding", BATCHING, LISTS),
    *cross("LSTM", LSTM, LSTM_BATCHES, stock_fault=LSTM_FAULT),
]
