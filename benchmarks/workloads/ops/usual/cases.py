"""The shared sizes, and the ops that stock CupyOps has kernels for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from thinc.api import NumpyOps
from torch import Tensor

from .records import Case, Data, Size, Work

aten = torch.ops.aten

SMALL = Size("small", 1024, 96, 32, is_profiled=False)
LARGE = Size("large", 262_144, 256, 8192)
LONG = replace(LARGE, name="long", sequences=64)
NO_LENGTHS = replace(LARGE, name="nolengths", sequences=1, has_stock=False)
WIDTHS = [replace(LARGE, name=f"w{width}", width=width, has_stock=False) for width in (96, 300)]
HALF = replace(LARGE, name="f16", dtype=torch.float16, has_stock=False)


PIECES = 3
TABLE_ROWS = 5000


def gradient(function: Callable[[Tensor], Tensor], X: Tensor, dY: Tensor) -> Tensor:
    X = X.float().detach().requires_grad_()
    return torch.autograd.grad(function(X), X, dY.float())[0].to(dY.dtype)


def hard_sigmoid(X: Tensor) -> Tensor:
    return (0.2 * X + 0.5).clamp(0, 1)


def hardtanh_pair(low: float, high: float) -> tuple[Callable, Callable]:
    backward = aten.hardtanh_backward.default
    return lambda X: F.hardtanh(X, low, high), lambda dY, X: backward(dY, X, low, high)


# PyTorch's forward and backward kernels. For hard_sigmoid and hard_swish they are the same
# arithmetic with a slope of 1/6 in place of 0.2.
TORCH_ACTIVATIONS: dict[str, tuple] = {
    "gelu": (F.gelu, aten.gelu_backward.default),
    "swish": (F.silu, aten.silu_backward.default),
    "mish": (F.mish, aten.mish_backward.default),
    "dish": (None, None),
    "relu": (F.relu, partial(aten.threshold_backward.default, threshold=0)),
    "clipped_linear": hardtanh_pair(0.0, 1.0),
    "relu_k": hardtanh_pair(0.0, 6.0),
    "hard_tanh": hardtanh_pair(-1.0, 1.0),
    "hard_sigmoid": (F.hardsigmoid, aten.hardsigmoid_backward.default),
    "hard_swish": (F.hardswish, aten.hardswish_backward.default),
    "hard_swish_mobilenet": (F.hardswish, aten.hardswish_backward.default),
}
FORMULAS: dict[str, Callable[[Tensor], Tensor]] = {
    "dish": lambda X: 0.5 * X * (1 + X * (1 + X * X).rsqrt()),
    "hard_sigmoid": hard_sigmoid,
    "hard_swish": lambda X: X * hard_sigmoid(X),
}


def activation(name: str, data: Data) -> Work:
    X, forward = data.floats("X"), TORCH_ACTIVATIONS[name][0]
    formula = FORMULAS.get(name, forward)
    return Work((X,), forward and partial(forward, X), lambda: formula(X.float()).to(X.dtype))


def backprop_activation(name: str, data: Data) -> Work:
    forward, backward = TORCH_ACTIVATIONS[name]
    dY, X = data.floats("dY"), data.floats("X")
    saved = forward(X) if name == "relu" else X
    # thinc's backprop_swish also takes Y, which the derivative does not need.
    args = (dY, X, forward(X)) if name == "swish" else (dY, saved)
    reference = partial(gradient, FORMULAS.get(name, forward), X, dY)
    return Work(args, backward and partial(backward, dY, saved), reference, reads=(dY, saved))


def windows(data: Data, X: Tensor) -> Tensor:
    """Each row between its two neighbours, with zeros past the ends of its sequence."""
    continues = (data.sequence_of_row[1:] == data.sequence_of_row[:-1])[:, None]
    before = F.pad(X[:-1] * continues, (0, 0, 1, 0))
    after = F.pad(X[1:] * continues, (0, 0, 0, 1))
    return torch.cat([before, X, after], dim=1)


def lengths_keyword(data: Data) -> dict[str, Tensor]:
    return {"lengths": data.lengths} if data.sequences > 1 else {}


def seq2col(data: Data) -> Work:
    X = data.floats("X")
    return Work((X, 1), reference=partial(windows, data, X), kwargs=lengths_keyword(data))


def backprop_seq2col(data: Data) -> Work:
    dY = data.floats("dY", data.rows, 3 * data.width)
    reference = partial(gradient, partial(windows, data), data.floats("X"), dY)
    return Work((dY, 1), reference=reference, kwargs=lengths_keyword(data))


def maxout(data: Data) -> Work:
    X = data.floats("X", data.rows, data.width, PIECES)
    return Work((X,), partial(torch.max, X, 2), lambda: (X.amax(2), X.argmax(2).int()))


def backprop_maxout(data: Data) -> Work:
    X, dY = data.floats("X", data.rows, data.width, PIECES), data.floats("dY")
    which = X.argmax(2)
    backward = partial(aten.value_selecting_reduction_backward.default, dY, 2, which, X.shape, False)
    return Work((dY, which.int(), PIECES), backward)


def segment_reduce(kind: str, data: Data) -> Callable[[], Tensor]:
    return partial(torch.segment_reduce, data.floats("X"), kind, lengths=data.lengths)


def segment_reduce_backward(kind: str, data: Data, dY: Tensor) -> Callable[[], Tensor]:
    Y = segment_reduce(kind, data)()
    return partial(aten._segment_reduce_backward.default, dY, Y, data.floats("X"), kind, lengths=data.lengths)


def maxes_and_which(data: Data) -> tuple[Tensor, Tensor]:
    maxes = segment_reduce("max", data)()
    position = torch.arange(data.rows, device=data.device) - data.starts[data.sequence_of_row]
    is_max = data.floats("X") == maxes[data.sequence_of_row]
    candidates = torch.where(is_max, position[:, None].float(), torch.inf)
    return maxes, torch.segment_reduce(candidates, "min", lengths=data.lengths).int()


def reduction(kind: str, data: Data) -> Work:
    reference = partial(maxes_and_which, data) if kind == "max" else None
    return Work((data.floats("X"), data.lengths), segment_reduce(kind, data), reference)


def backprop_reduce_sum(data: Data) -> Work:
    dY = data.floats("dY", data.sequences, data.width)
    return Work((dY, data.lengths), partial(torch.repeat_interleave, dY, data.lengths, dim=0))


def backprop_reduce_mean(data: Data) -> Work:
    dY = data.floats("dY", data.sequences, data.width)
    return Work((dY, data.lengths), segment_reduce_backward("mean", data, dY))


def backprop_reduce_max(data: Data) -> Work:
    dY, which = data.floats("dY", data.sequences, data.width), maxes_and_which(data)[1]

    def reference() -> Tensor:
        # PyTorch's own backward shares the gradient between ties.
        return torch.zeros_like(data.floats("X")).scatter_(0, data.starts[:, None] + which, dY)

    return Work((dY, which, data.lengths), segment_reduce_backward("max", data, dY), reference)


def pad(data: Data) -> Work:
    seqs = data.split("X")
    return Work((seqs,), partial(torch.nn.utils.rnn.pad_sequence, seqs, batch_first=True))


def hash_ids(data: Data) -> Work:
    ids = torch.arange(data.rows, device=data.device) * 0x1E3779B97F4A7C15

    def reference() -> Tensor:
        keys = NumpyOps().hash(ids.cpu().numpy().view("uint64"), 1)
        return torch.from_numpy(keys.view("int32")).to(data.device)

    return Work((ids.view(torch.uint64), 1), reference=reference)


def gather_add(data: Data) -> Work:
    table, ids = data.floats("table", TABLE_ROWS, data.width), data.zipf_ids(TABLE_ROWS, data.rows, 4)
    return Work((table, ids), partial(F.embedding_bag, ids, table, mode="sum"))


def scatter_add(data: Data) -> Work:
    table = data.floats("table", TABLE_ROWS, data.width).clone()
    ids, values = data.zipf_ids(TABLE_ROWS, data.rows), data.floats("dY")
    return Work(
        (table, ids, values),
        partial(table.index_add_, 0, ids, values),
        lambda: table.double().index_add(0, ids, values.double()).to(table.dtype),
    )


def elementwise_cases(op: str, build: Callable[[Data], Work]) -> list[Case]:
    return [Case(op, size, build) for size in (SMALL, LARGE, HALF)]


def activation_cases() -> Iterator[Case]:
    for name in TORCH_ACTIVATIONS:
        yield from elementwise_cases(name, partial(activation, name))
        yield from elementwise_cases(f"backprop_{name}", partial(backprop_activation, name))


def row_cases(op: str, build: Callable[[Data], Work], *more: Size) -> list[Case]:
    return [Case(op, size, build) for size in (SMALL, LARGE, *WIDTHS, *more)]


ACTIVATION_CASES = list(activation_cases())
ROW_CASES = [
    *row_cases("seq2col", seq2col, NO_LENGTHS),
    *row_cases("backprop_seq2col", backprop_seq2col, NO_LENGTHS),
    *row_cases("maxout", maxout),
    *row_cases("backprop_maxout", backprop_maxout),
    *row_cases("reduce_sum", partial(reduction, "sum"), LONG),
    *row_cases("reduce_mean", partial(reduction, "mean"), LONG),
    *row_cases("reduce_max", partial(reduction, "max"), LONG),
    *row_cases("backprop_reduce_sum", backprop_reduce_sum, LONG),
    *row_cases("backprop_reduce_mean", backprop_reduce_mean, LONG),
    *row_cases("backprop_reduce_max", backprop_reduce_max, LONG),
]
TABLE_CASES = [
    Case("pad", SMALL, pad),
    Case("pad", replace(LARGE, sequences=1024), pad),
    Case("hash", SMALL, hash_ids),
    Case("hash", LARGE, hash_ids),
    Case("gather_add", SMALL, gather_add),
    Case("gather_add", LARGE, gather_add),
    Case("scatter_add", SMALL, scatter_add),
    Case("scatter_add", LARGE, scatter_add),
]
