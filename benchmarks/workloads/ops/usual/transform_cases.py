"""The transforms. CupyOps has none of them, so CuPy's own way takes the stock side."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .cases import LARGE, aten
from .records import Case, Data, Work

REPEATS = 8


def matrices(data: Data) -> Tensor:
    return data.floats("X").view(-1, min(data.rows, data.width), data.width)


def invert_permutation(data: Data) -> Work:
    p = data.floats("p", 16 * data.rows).argsort()

    def with_torch() -> Tensor:
        return torch.empty_like(p).scatter_(0, p, torch.arange(len(p), device=p.device))

    def with_arrays(xp: Any, p: Any) -> Any:
        inverse = xp.empty_like(p)
        inverse[p] = xp.arange(len(p))
        return inverse

    return Work((p,), with_torch, array_call=with_arrays)


def trace(data: Data) -> Work:
    X = matrices(data)
    diagonals = X.diagonal(0, 1, 2)
    return Work(
        (X,), partial(diagonals.sum, 1), reads=(diagonals,), array_call=lambda xp, X: X.trace(0, 1, 2)
    )


def backprop_trace(data: Data) -> Work:
    count, height, width = shape = tuple(matrices(data).shape)
    dY = data.floats("dY", count)

    def with_arrays(xp: Any, dY: Any, shape: tuple[int, ...]) -> Any:
        dX = xp.zeros(shape, dY.dtype)
        dX.reshape(count, -1)[:, :: width + 1] = dY[:, None]
        return dX

    backward = partial(aten.diagonal_backward.default, dY[:, None].expand(count, height), shape, 0, 1, 2)
    return Work((dY, shape), backward, array_call=with_arrays)


def triu(data: Data) -> Work:
    X = matrices(data)
    # Only the kept entries have to be read.
    kept = X.view(-1)[: len(X) * int(torch.ones(X.shape[1:]).triu().sum())]
    return Work((X,), X.triu, reads=(kept,), array_call=lambda xp, X: xp.triu(X))


def backprop_tile(data: Data) -> Work:
    dY, shape = data.floats("dY"), (REPEATS, -1, data.width)
    return Work(
        (dY, (REPEATS, 1)),
        partial(dY.view(shape).sum, 0),
        array_call=lambda xp, dY, _: dY.reshape(shape).sum(0),
    )


def eye(data: Data) -> Work:
    n = math.isqrt(data.rows * data.width)
    return Work(
        (n,), partial(torch.eye, n, device=data.device), array_call=lambda xp, n: xp.eye(n, dtype="f")
    )


TRANSFORM_CASES = [
    Case("invert_permutation", LARGE, invert_permutation),
    Case("trace", LARGE, trace),
    Case("backprop_trace", LARGE, backprop_trace),
    Case("triu", LARGE, triu),
    Case("backprop_triu", LARGE, triu),
    Case("backprop_tile", LARGE, backprop_tile),
    Case("eye", LARGE, eye),
]
