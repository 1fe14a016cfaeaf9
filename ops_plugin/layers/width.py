"""Shape inference for layers whose output is as wide as their input."""

from thinc.model import Model

from ..ops.support.checks import whole_number


def width_dims(nO: int | None) -> dict[str, int | None]:
    width = None if nO is None else whole_number("nO", nO, 1)
    return {"nI": width, "nO": width}


def infer_width(model: Model, seen: int | None) -> int:
    """Sets nI and nO from whichever is known, or else from the width of the sample data."""
    width = model.maybe_get_dim("nO") or model.maybe_get_dim("nI") or seen
    if width is None:
        raise ValueError(f"{model.name} cannot infer its width: pass nO, or initialize it with sample data")
    model.set_dim("nI", width)
    model.set_dim("nO", width)
    return width


def check_width(model: Model, width: int) -> None:
    if width != model.get_dim("nO"):
        raise ValueError(f"{model.name} has a width of {model.get_dim('nO')}, but its input has {width}")
