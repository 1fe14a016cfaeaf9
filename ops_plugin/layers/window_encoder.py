"""A token encoder for spaCy whose activation and norm are chosen in the config."""

from thinc.layers import Linear, chain, expand_window, residual, with_array
from thinc.model import Model
from thinc.types import Floats2d

from ..ops.support.checks import whole_number


def WindowEncoder(
    width: int, depth: int, window_size: int, activation: Model, norm: Model
) -> Model[list[Floats2d], list[Floats2d]]:
    """`depth` residual blocks of window, linear, activation and norm. Each block has its own weights."""
    width, depth = whole_number("width", width, 1), whole_number("depth", depth, 1)
    window_size = whole_number("window_size", window_size, 0)
    blocks = [
        residual(
            chain(
                expand_window(window_size),
                Linear(width, width * (2 * window_size + 1)),
                _sized_copy("activation", activation, width),
                _sized_copy("norm", norm, width),
            )
        )
        for _ in range(depth)
    ]
    stack = chain(*blocks) if depth > 1 else blocks[0]
    # With this many rows between them, no document sees its neighbours in the batch.
    encoder: Model = with_array(stack, pad=window_size * depth)
    for dim in encoder.dim_names:
        encoder.set_dim(dim, width, force=True)
    return encoder


def _sized_copy(role: str, layer: Model, width: int) -> Model:
    # spaCy may initialize without sample data, so the widths cannot be left to inference.
    layer = layer.copy()
    for dim in ("nI", "nO"):
        if layer.has_dim(dim) is None:
            layer.set_dim(dim, width)
        elif layer.has_dim(dim) and layer.get_dim(dim) != width:
            raise ValueError(f"{role} has {dim} = {layer.get_dim(dim)}, but the encoder's width is {width}")
    return layer
