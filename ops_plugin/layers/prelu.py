"""A leaky relu with learned slopes."""

from collections.abc import Callable

from thinc.model import Model
from thinc.types import FloatsXd

from ..ops.support.checks import whole_number
from .portable import op
from .stateless import Layer, number
from .width import check_width, infer_width, width_dims


def PReLU(nO: int | None = None, *, shared: bool = False, init_slope: float = 0.25, axis: int = -1) -> Layer:
    """One slope per index along `axis`, or with `shared` one for all. PyTorch's layout is `axis=1`."""
    if shared and nO is not None:
        raise ValueError(f"a shared slope fits any width, so leave nO out, got {nO}")
    attrs: dict[str, float] = {"shared": bool(shared), "init_slope": number("init_slope", init_slope)}
    # The default is not stored, so that such a model saves the same bytes as one from before `axis`.
    if (axis := whole_number("axis", axis)) != -1:
        attrs["axis"] = axis
    return Model(
        "prelu",
        forward,
        init=init,
        dims={} if shared else width_dims(nO),
        params={"W": None},
        attrs=attrs,
    )


def _channels(model: Layer, X: FloatsXd) -> int:
    axis = model.attrs.get("axis", -1)
    if not -X.ndim <= axis < X.ndim:
        raise ValueError(f"axis {axis} is out of range for shape {X.shape}")
    return X.shape[axis]


def forward(model: Layer, X: FloatsXd, is_train: bool) -> tuple[FloatsXd, Callable]:
    W, axis = model.get_param("W"), model.attrs.get("axis", -1)
    if not model.attrs["shared"]:
        check_width(model, _channels(model, X))

    def backprop(dY: FloatsXd) -> FloatsXd:
        dX, dW = op(model.ops, "backprop_prelu")(dY, X, W, axis=axis)
        model.inc_grad("W", dW.astype(W.dtype, copy=False))
        return dX

    return op(model.ops, "prelu")(X, W, axis=axis), backprop


def init(model: Layer, X: FloatsXd | None = None, Y: FloatsXd | None = None) -> None:
    sample = Y if X is None else X
    size = (
        1
        if model.attrs["shared"]
        else infer_width(model, None if sample is None else _channels(model, sample))
    )
    model.set_param("W", model.ops.alloc1f(size) + model.attrs["init_slope"])
