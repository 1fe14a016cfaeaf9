"""A leaky relu with learned slopes."""

from collections.abc import Callable

from thinc.model import Model
from thinc.types import FloatsXd

from .portable import op
from .stateless import Layer, number
from .width import check_width, infer_width, width_dims


def PReLU(nO: int | None = None, *, shared: bool = False, init_slope: float = 0.25) -> Layer:
    """One slope per column of the last axis, or with `shared` one for all."""
    if shared and nO is not None:
        raise ValueError(f"a shared slope fits any width, so leave nO out, got {nO}")
    return Model(
        "prelu",
        forward,
        init=init,
        dims={} if shared else width_dims(nO),
        params={"W": None},
        attrs={"shared": bool(shared), "init_slope": number("init_slope", init_slope)},
    )


def forward(model: Layer, X: FloatsXd, is_train: bool) -> tuple[FloatsXd, Callable]:
    W = model.get_param("W")
    if not model.attrs["shared"]:
        check_width(model, X.shape[-1])

    def backprop(dY: FloatsXd) -> FloatsXd:
        dX, dW = op(model.ops, "backprop_prelu")(dY, X, W)
        model.inc_grad("W", dW.astype(W.dtype, copy=False))
        return dX

    return op(model.ops, "prelu")(X, W), backprop


def init(model: Layer, X: FloatsXd | None = None, Y: FloatsXd | None = None) -> None:
    sample = Y if X is None else X
    size = 1 if model.attrs["shared"] else infer_width(model, None if sample is None else sample.shape[-1])
    model.set_param("W", model.ops.alloc1f(size) + model.attrs["init_slope"])
