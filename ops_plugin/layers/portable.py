"""The layers' ops as array expressions, for backends that lack the kernels, such as `NumpyOps`.

Each function takes the array module, then the arguments of the `CudaOps` method of the same name.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import numpy
from thinc.backends import Ops

from ..ops.prelu import check_slopes
from ..ops.support.checks import F64, axis_of, cast, common_dtype, is_float, require_shape, wide
from ..ops.thresholds import holds_integers, integer_limit, integer_value

# An array of the backend's library. CuPy's have the same interface as NumPy's.
Values: TypeAlias = numpy.ndarray
Formula = Callable[..., Values]


def op(ops: Ops, name: str) -> Callable[..., Any]:
    """The backend's method if it has one, and otherwise the function below."""
    return getattr(ops, name, None) or partial(_run, globals()[name], ops.xp)


def _run(function: Callable[..., object], xp: ModuleType, *arguments: object, **options: object) -> object:
    # `where` evaluates both branches, and the one that it drops may overflow.
    with numpy.errstate(all="ignore"):
        return function(xp, *arguments, **options)


def _floats(name: str, X: Values) -> Values:
    if not hasattr(X, "dtype") or not is_float(X.dtype):
        raise TypeError(f"{name} must be an array of floats, got {getattr(X, 'dtype', type(X).__name__)}")
    return X


def _as_floats(name: str, X: Values) -> Values:
    return cast(X, F64) if hasattr(X, "dtype") and X.dtype.kind in "biu" else _floats(name, X)


def _promote(*arrays: Values) -> list[Values]:
    dtype = common_dtype(*arrays)
    return [cast(array, dtype) for array in arrays]


def _matching(dY: Values, X: Values) -> list[Values]:
    require_shape("dY", _floats("dY", dY), "X", X.shape)
    return _promote(dY, X)


def _activation(
    value: Formula, derivative: Formula, is_flat: Formula | None = None
) -> tuple[Formula, Formula]:
    """Where `is_flat` holds, the gradient is 0 even if dY is infinite or NaN."""

    def forward(xp: ModuleType, X: Values, **parameters: float | Values) -> Values:
        X = _as_floats("X", X)
        return cast(value(xp, cast(X, wide(X.dtype)), **parameters), X.dtype)

    def backprop(xp: ModuleType, dY: Values, X: Values, **parameters: float | Values) -> Values:
        dY, X = _matching(_as_floats("dY", dY), _as_floats("X", X))
        x = cast(X, wide(X.dtype))
        dX = dY * xp.where(xp.isnan(x), x, derivative(xp, x, **parameters))
        return cast(xp.where(is_flat(xp, x, **parameters), 0, dX) if is_flat else dX, X.dtype)

    return forward, backprop


def _slope_of_one(xp: ModuleType, x: Values, **parameters: float) -> Values:
    return xp.ones_like(x)


def _softplus(xp: ModuleType, x: Values, beta: float, threshold: float) -> Values:
    smooth = xp.where(beta * x > 0, x, 0) + xp.log1p(xp.exp(-abs(beta * x))) / beta
    return xp.where(beta * x > threshold, x, smooth)


leaky_relu, backprop_leaky_relu = _activation(
    # A slope of zero stays flat out to infinity.
    lambda xp, x, slope: xp.where(x > 0, x, slope * xp.where(slope == xp.zeros(()), xp.sign(x), x)),
    lambda xp, x, slope: xp.where(x > 0, 1, slope * xp.ones_like(x)),
)
elu, backprop_elu = _activation(
    lambda xp, x, alpha, scale, input_scale: scale * xp.where(x > 0, x, alpha * xp.expm1(input_scale * x)),
    lambda xp, x, alpha, scale, input_scale: (
        scale * xp.where(x > 0, 1, alpha * input_scale * xp.exp(input_scale * x))
    ),
)
softplus, backprop_softplus = _activation(
    _softplus, lambda xp, x, beta, threshold: xp.where(beta * x > threshold, 1, 1 / (1 + xp.exp(-beta * x)))
)
hard_shrink, backprop_hard_shrink = _activation(
    lambda xp, x, lambd: xp.where(abs(x) <= lambd, 0, x),
    _slope_of_one,
    is_flat=lambda xp, x, lambd: abs(x) <= lambd,
)
soft_shrink, backprop_soft_shrink = _activation(
    lambda xp, x, lambd: x - xp.clip(x, -lambd, lambd),
    _slope_of_one,
    is_flat=lambda xp, x, lambd: abs(x) <= lambd,
)
_threshold_floats, _backprop_threshold_floats = _activation(
    lambda xp, x, threshold, value: xp.where(x <= threshold, value, x),
    _slope_of_one,
    is_flat=lambda xp, x, threshold, value: x <= threshold,
)


def _replace_up_to(xp: ModuleType, kept: Values, X: Values, threshold: float, replacement: int) -> Values:
    limit = integer_limit(X.dtype, threshold)
    if limit is None:
        return kept.copy()
    return xp.where(X.dtype.type(limit) >= X, kept.dtype.type(replacement), kept)


def threshold(xp: ModuleType, X: Values, *, threshold: float, value: float) -> Values:
    if holds_integers(X):
        return _replace_up_to(xp, X, X, threshold, integer_value(X.dtype, value))
    return _threshold_floats(xp, X, threshold=threshold, value=value)


def backprop_threshold(xp: ModuleType, dY: Values, X: Values, *, threshold: float, value: float) -> Values:
    if holds_integers(X):
        require_shape("dY", dY, "X", X.shape)
        return _replace_up_to(xp, dY, X, threshold, 0)
    return _backprop_threshold_floats(xp, dY, X, threshold=threshold, value=value)


def _along(W: Values, X: Values, axis: int) -> Values:
    """The slopes, shaped to broadcast along this axis of X."""
    check_slopes(X, W, axis)
    return W if W.size == 1 else W.reshape(-1, *[1] * (X.ndim - 1 - axis % X.ndim))


def prelu(xp: ModuleType, X: Values, W: Values, *, axis: int = -1) -> Values:
    X, W = _promote(_floats("X", X), W)
    return leaky_relu(xp, X, slope=_along(W, X, axis))


def backprop_prelu(
    xp: ModuleType, dY: Values, X: Values, W: Values, *, axis: int = -1
) -> tuple[Values, Values]:
    dY, X, W = _promote(*_matching(dY, X), W)
    slopes = _along(W, X, axis)
    others = None if W.size == 1 else tuple(each for each in range(X.ndim) if each != axis % X.ndim)
    dW = xp.where(X > 0, 0, dY * X).sum(axis=others, dtype=F64, keepdims=True)
    return backprop_leaky_relu(xp, dY, X, slope=slopes), cast(dW, W.dtype).reshape(W.shape)


def _runs(X: Values, lengths: Values) -> Iterator[slice]:
    """The rows of each sequence."""
    counts = lengths.tolist()
    if min(counts, default=0) < 0:
        raise ValueError(f"lengths must not be negative, got {min(counts)}")
    if sum(counts) != len(X):
        raise IndexError(f"lengths must sum to the {len(X)} rows of X, got {sum(counts)}")
    start = 0
    for count in counts:
        yield slice(start, start + count)
        start += count


def _group_means(X: Values, lengths: Values | None) -> Values:
    """For X as (rows, groups, values): the mean of the group that each row's values belong to."""
    means = X.sum(axis=2, keepdims=True) / X.shape[2]
    if lengths is not None:
        for rows in _runs(X, lengths):
            means[rows] = means[rows].sum(axis=0) / (rows.stop - rows.start)
    return means


def _grouped(X: Values, n_groups: int) -> Values:
    return cast(X, F64).reshape(len(X), n_groups, math.prod(X.shape[1:]) // n_groups)


def _along_channels(values: Values, X: Values) -> Values:
    return values.reshape(-1, *[1] * (X.ndim - 2))


def group_norm(
    xp: ModuleType,
    X: Values,
    G: Values | None,
    b: Values | None,
    n_groups: int,
    *,
    eps: float,
    lengths: Values | None,
) -> tuple[Values, Values, Values]:
    """Unlike the kernel's, the statistics are repeated for each row of a sequence."""
    x = _grouped(_floats("X", X), n_groups)
    mean = _group_means(x, lengths)
    centred = x - mean
    rstd = 1 / xp.sqrt(_group_means(centred * centred, lengths) + eps)
    Y = (centred * rstd).reshape(X.shape)
    if G is not None and b is not None:
        Y = Y * _along_channels(G, X) + _along_channels(b, X)
    return cast(Y, X.dtype), mean, rstd


def backprop_group_norm(
    xp: ModuleType,
    dY: Values,
    X: Values,
    G: Values | None,
    mean: Values,
    rstd: Values,
    n_groups: int,
    *,
    lengths: Values | None,
) -> tuple[Values, Values | None, Values | None]:
    dY, X = _matching(dY, X)
    h = (_grouped(X, n_groups) - mean) * rstd
    q = _grouped(dY if G is None else dY * _along_channels(G, X), n_groups)
    dX = rstd * (q - _group_means(q, lengths) - h * _group_means(q * h, lengths))
    dX = cast(dX.reshape(X.shape), X.dtype)
    if G is None:
        return dX, None, None
    others = (0, *range(2, X.ndim))
    dG, db = (dY * h.reshape(X.shape)).sum(axis=others), cast(dY, F64).sum(axis=others)
    return dX, cast(dG, G.dtype), cast(db, G.dtype)


def _norms(xp: ModuleType, X: Values, p: float, axis: int) -> tuple[Values, Values, Values]:
    """A row per slice, the rows scaled to a norm of 1, and their norms."""
    x = cast(xp.moveaxis(X, axis, 0), F64).reshape(X.shape[axis], -1)
    peak = abs(x).max(axis=1, keepdims=True)
    # Dividing by the largest value first keeps the powers from overflowing.
    relative = xp.where(abs(x) == peak, xp.sign(x), x / peak)
    root = 1 if p == math.inf else (abs(relative) ** p).sum(axis=1, keepdims=True) ** (1 / p)
    return x, relative / root, peak * root


def _shaped_as(xp: ModuleType, rows: Values, X: Values, axis: int) -> Values:
    moved = cast(rows, X.dtype).reshape(xp.moveaxis(X, axis, 0).shape)
    return xp.ascontiguousarray(xp.moveaxis(moved, 0, axis))


def renorm(xp: ModuleType, X: Values, max_norm: float, *, p: float, axis: int) -> Values:
    axis = axis_of(_floats("X", X), axis)
    if X.size == 0:
        return X.copy()
    x, unit, norm = _norms(xp, X, p, axis)
    return _shaped_as(xp, xp.where(norm > max_norm, unit * max_norm, x), X, axis)


def backprop_renorm(xp: ModuleType, dY: Values, X: Values, max_norm: float, *, p: float, axis: int) -> Values:
    dY, X = _matching(dY, X)
    if X.size == 0:
        return dY.copy()
    x, unit, norm = _norms(xp, X, p, axis)
    dy = xp.moveaxis(dY, axis, 0).reshape(x.shape)
    if p == math.inf:
        # The max norm follows the first of its largest values.
        share = xp.arange(x.shape[1]) == abs(x).argmax(axis=1)[:, None]
    else:
        share = xp.where(x == 0, 0, abs(unit) ** (p - 1))
    shrunk = max_norm / norm * (dy - (dy * unit).sum(axis=1, keepdims=True) * xp.sign(x) * share)
    return _shaped_as(xp, xp.where(norm > max_norm, shrunk, xp.where(xp.isnan(x), x, dy)), X, axis)
