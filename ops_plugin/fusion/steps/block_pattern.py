"""Finds blocks among layers. A block is some of: window, matrix product, norm, dropout and residual."""

from collections.abc import Sequence
from typing import NamedTuple

from thinc.model import Model

from ...ops.fused.blocks import MAX_PIECES, row_teamwork
from ..planner import in_sequence, kind_at
from ..record import kind_of
from ..thinc_internals import thinc_forward

WINDOW, MAXOUT, MISH, LINEAR, NORM, DROPOUT, RESIDUAL = map(
    thinc_forward, ("expand_window", "maxout", "mish", "linear", "layernorm", "dropout", "residual")
)
# The kinds of layer that can fill each place in a block, in order.
_PLACES = (WINDOW,), (MAXOUT, MISH, LINEAR), (NORM,), (DROPOUT,)


class Block(NamedTuple):
    n_layers: int  # how many of the sequence it stands for
    window: int
    product: Model | None
    norm: Model | None
    dropout: Model | None
    has_residual: bool = False


def find_blocks(nodes: Sequence[Model]) -> list[Block]:
    """The blocks that follow each other from the first layer on."""
    blocks = []
    while block := _first_block(nodes):
        blocks.append(block)
        nodes = nodes[block.n_layers :]
    return blocks


def why_no_block(node: Model) -> str:
    if kind_of(node) in (MAXOUT, MISH, NORM):
        return "its rows do not fit a block's registers"
    return "it is fused only as part of a Maxout, Mish or LayerNorm block"


def _first_block(nodes: Sequence[Model]) -> Block | None:
    if kind_at(nodes, 0) is RESIDUAL:
        return _block_under_residual(in_sequence(nodes[0].layers[0]))
    layers: list[Model | None] = []
    n_layers = 0
    for kinds in _PLACES:
        is_filled = kind_at(nodes, n_layers) in kinds
        layers.append(nodes[n_layers] if is_filled else None)
        n_layers += is_filled
    window, product, norm, dropout = layers
    # A bare Linear needs no kernel but its bias, and a window is only worth fusing into a product.
    has_row_work = norm or (product and kind_of(product) is not LINEAR)
    main = product or norm
    if not main or not has_row_work or (window and not product) or not _fits_the_kernel(main):
        return None
    return Block(n_layers, int(window.attrs["window_size"]) if window else 0, product, norm, dropout)


def _block_under_residual(inner: Sequence[Model]) -> Block | None:
    block = _first_block(inner)
    if block is None or block.n_layers < len(inner) or block.has_residual:
        return None
    return block._replace(n_layers=1, has_residual=True)


def _fits_the_kernel(layer: Model) -> bool:
    """Sizes that are not yet known are checked with the weights."""
    width, pieces = layer.maybe_get_dim("nO"), layer.maybe_get_dim("nP")
    return (not width or row_teamwork(width) is not None) and (pieces or 1) <= MAX_PIECES
