"""The encoder's mathematics. Only the products are narrow: the sums and the norms stay float32."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention import Attention, dropped
from .network import Dropouts, Embeddings, Layer, Network
from .spans import SlabInputs

# Gives a layer's parameters, each in one part and in the products' format.
Narrowing = Callable[[Layer], Sequence[Tensor]]
_NO_DROPOUT = Dropouts(0.0, 0.0, 0.0, 0.0)


class SharedCopies:
    """For prediction. Each layer's parameters are copied to the same room just before they are used.

    So no copy can be out of date, and a narrow format takes the memory of one layer and not of all.
    """

    def __init__(self, layer: Layer, dtype: torch.dtype) -> None:
        self._copies: dict[int, Tensor] = {}
        self._targets: list[Tensor] = []
        for place, parts in enumerate(layer.parameters):
            if len(parts) > 1 or dtype != torch.float32:
                sizes = list(map(len, parts))
                self._copies[place] = parts[0].new_empty((sum(sizes), *parts[0].shape[1:]), dtype=dtype)
                self._targets += self._copies[place].split(sizes)

    def __call__(self, layer: Layer) -> Sequence[Tensor]:
        copies, parameters = self._copies, layer.parameters
        if copies:
            torch._foreach_copy_(self._targets, [part for place in copies for part in parameters[place]])
        return [copies.get(place, parts[0]) for place, parts in enumerate(parameters)]


def differentiable_copies(dtype: torch.dtype) -> Narrowing:
    return lambda layer: [(torch.cat(ps) if len(ps) > 1 else ps[0]).to(dtype) for ps in layer.parameters]


def look_up(embeddings: Embeddings, inputs: SlabInputs) -> Tensor:
    """The sum of each piece's rows in the tables."""
    rows = embeddings.words.weight.index_select(0, inputs.ids)
    if embeddings.types is not None:
        rows += embeddings.types.weight.index_select(0, inputs.types)
    rows += embeddings.positions.weight.index_select(0, inputs.positions)
    return rows


def _normalized(norm: nn.LayerNorm, rows: Tensor) -> Tensor:
    return torch.layer_norm(rows, norm.normalized_shape, norm.weight, norm.bias, norm.eps)


def _through_layer(
    layer: Layer, rows: Tensor, weights: Sequence[Tensor], attend: Attention, rates: Dropouts
) -> Tensor:
    dtype, linear = weights[0].dtype, functional.linear
    update = attend(linear(rows.to(dtype), *weights[0:2]), layer.n_heads, rates.probabilities)
    update = linear(dropped(update, rates.heads), *weights[2:4])
    rows = _normalized(layer.attention_norm, rows + dropped(update, rates.attention))
    update = linear(layer.activation(linear(rows.to(dtype), *weights[4:6])), *weights[6:8])
    return _normalized(layer.output_norm, rows + dropped(update, rates.feed_forward))


def encode(
    network: Network, rows: Tensor, narrowed: Narrowing, attend: Attention, is_train: bool
) -> Iterator[Tensor]:
    """Takes what `look_up` gives. Yields the embeddings, and then each layer's output."""
    embeddings = network.embeddings
    rows = dropped(_normalized(embeddings.norm, rows), embeddings.dropout if is_train else 0.0)
    if (projection := embeddings.projection) is not None:
        rows = functional.linear(rows, projection.weight, projection.bias)
    yield rows
    for layer in network.layers:
        rows = _through_layer(
            layer, rows, narrowed(layer), attend, layer.dropouts if is_train else _NO_DROPOUT
        )
        yield rows
