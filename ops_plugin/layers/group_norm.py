"""Normalizes runs of adjacent channels."""

from collections.abc import Callable
from typing import TypeAlias

from thinc.model import Model
from thinc.types import ArrayXd, Ints1d, Ragged

from ..ops.support.checks import non_negative, whole_number
from .portable import op
from .width import check_width, infer_width, width_dims

Input: TypeAlias = ArrayXd | Ragged


def GroupNorm(n_groups: int, nO: int | None = None, *, eps: float = 1e-5, affine: bool = True) -> Model:
    """Takes (rows, channels), (batch, channels, ...), or a `Ragged`, whose statistics are per sequence."""
    n_groups, dims = whole_number("n_groups", n_groups, 1), width_dims(nO)
    if nO is not None:
        _check_groups(nO, n_groups)
    return Model(
        "group_norm",
        forward,
        init=init,
        dims=dims,
        params={"G": None, "b": None} if affine else {},
        attrs={"n_groups": n_groups, "eps": non_negative("eps", eps), "affine": bool(affine)},
    )


def forward(model: Model, X: Input, is_train: bool) -> tuple[Input, Callable]:
    data, lengths = _unwrap(X)
    check_width(model, _channels(X))
    n_groups = model.attrs["n_groups"]
    G, b = (model.get_param("G"), model.get_param("b")) if model.attrs["affine"] else (None, None)
    Y, mean, rstd = op(model.ops, "group_norm")(data, G, b, n_groups, eps=model.attrs["eps"], lengths=lengths)

    def backprop(dY: Input) -> Input:
        backprop_op = op(model.ops, "backprop_group_norm")
        dX, dG, db = backprop_op(_unwrap(dY)[0], data, G, mean, rstd, n_groups, lengths=lengths)
        if G is not None:
            model.inc_grad("G", dG)
            model.inc_grad("b", db)
        return _wrap(dX, lengths)

    return _wrap(Y, lengths), backprop


def init(model: Model, X: Input | None = None, Y: Input | None = None) -> None:
    sample = Y if X is None else X
    width = infer_width(model, None if sample is None else _channels(sample))
    _check_groups(width, model.attrs["n_groups"])
    if model.attrs["affine"]:
        model.set_param("G", model.ops.alloc1f(width) + 1)
        model.set_param("b", model.ops.alloc1f(width))


def _check_groups(width: int, n_groups: int) -> None:
    if width % n_groups:
        raise ValueError(f"the width, {width}, is no multiple of n_groups, {n_groups}")


def _channels(X: Input) -> int:
    shape = getattr(_unwrap(X)[0], "shape", None)
    if shape is None:
        raise TypeError(f"X must be an array or a Ragged, got a {type(X).__name__}: see with_array")
    if len(shape) < 2:
        raise ValueError(f"X must be (rows, channels) or (batch, channels, ...), got shape {shape}")
    return shape[1]


def _unwrap(X: Input) -> tuple[ArrayXd, Ints1d | None]:
    return (X.dataXd, X.lengths) if isinstance(X, Ragged) else (X, None)


def _wrap(data: ArrayXd, lengths: Ints1d | None) -> Input:
    return data if lengths is None else Ragged(data, lengths)
