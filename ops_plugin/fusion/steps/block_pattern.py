"""Finds blocks among layers. A block is some of: window, product, activation, norm, dropout and residual."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from thinc.model import Model

from ...ops.fused.blocks import MAX_PIECES, row_teamwork
from ...ops.fused.dense import Activation
from ...upstream.thinc_internals import Forward, thinc_forward
from ..planner import in_sequence, kind_at
from ..record import kind_of
from .activations import DENSE_LAYERS, activation_reader, is_activation_layer

WINDOW, MAXOUT, LINEAR, NORM, DROPOUT, RESIDUAL = map(
    thinc_forward, ("expand_window", "maxout", "linear", "layernorm", "dropout", "residual")
)


class Block(NamedTuple):
    n_layers: int  # how many of the sequence it stands for
    window: int
    product: Model | None
    read_activation: Callable[[], Activation] | None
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


def _first_block(nodes: Sequence[Model]) -> Block | None:
    if kind_at(nodes, 0) is RESIDUAL:
        return _block_under_residual(in_sequence(nodes[0].layers[0]))
    rest = list(nodes)

    def take(*kinds: Forward) -> Model | None:
        return rest.pop(0) if kind_at(rest, 0) in kinds else None

    window, product = take(WINDOW), take(MAXOUT, LINEAR, *DENSE_LAYERS)
    kind = kind_of(product) if product else None
    activation = product if kind in DENSE_LAYERS else None
    if kind is LINEAR and rest and is_activation_layer(rest[0]):
        activation = rest.pop(0)
    norm, dropout = take(NORM), take(DROPOUT)
    # A bare Linear needs no kernel but its bias, and a window is only worth fusing into a product.
    has_row_work = norm or activation or kind is MAXOUT
    main = product or norm
    if not main or not has_row_work or (window and not product) or not _fits_the_kernel(main):
        return None
    window_size = int(window.attrs["window_size"]) if window else 0
    reader = activation_reader(activation) if activation else None
    return Block(len(nodes) - len(rest), window_size, product, reader, norm, dropout)


def _block_under_residual(inner: Sequence[Model]) -> Block | None:
    block = _first_block(inner)
    if block is None or block.n_layers < len(inner) or block.has_residual:
        return None
    return block._replace(n_layers=1, has_residual=True)


def _fits_the_kernel(layer: Model) -> bool:
    """Sizes that are not yet known are checked with the weights."""
    width, pieces = layer.maybe_get_dim("nO"), layer.maybe_get_dim("nP")
    return (not width or row_teamwork(width) is not None) and (pieces or 1) <= MAX_PIECES
