"""The encoder's mathematics. Only the products are narrow: the sums and the norms stay float32."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .attention import Attention, dropped
from .network import Dropouts, Embeddings, Layer, Network
from .slabs import SlabInputs

Product = Callable[[Tensor], Tensor]
_NO_DROPOUT = Dropouts(0.0, 0.0, 0.0, 0.0)


class Products:
    """Gives each layer's four products, in one format. This form is for training."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def of(self, layer: Layer) -> Sequence[Product]:
        pairs = zip(layer.parameters[::2], layer.parameters[1::2], strict=True)
        return [partial(self._multiply, weights, biases) for weights, biases in pairs]

    def _multiply(self, weights: Sequence[Tensor], biases: Sequence[Tensor], rows: Tensor) -> Tensor:
        pairs = zip(weights, biases, strict=True)
        parts = [
            functional.linear(rows, weight.to(self.dtype), bias.to(self.dtype)) for weight, bias in pairs
        ]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class CopyingProducts(Products):
    """For prediction. Each layer's parameters are copied to the same room just before they are used.

    So no copy can be out of date, and a narrow format takes the memory of one layer and not of all.
    """

    def __init__(self, dtype: torch.dtype, layer: Layer) -> None:
        super().__init__(dtype)
        self._copies: dict[int, Tensor] = {}
        self._targets: list[Tensor] = []
        for place, parts in enumerate(layer.parameters):
            if len(parts) > 1 or dtype != torch.float32:
                sizes = list(map(len, parts))
                self._copies[place] = parts[0].new_empty((sum(sizes), *parts[0].shape[1:]), dtype=dtype)
                self._targets += self._copies[place].split(sizes)

    def of(self, layer: Layer) -> Sequence[Product]:
        copies, parameters = self._copies, layer.parameters
        if copies:
            torch._foreach_copy_(self._targets, [part for place in copies for part in parameters[place]])
        whole = [copies.get(place, parts[0]) for place, parts in enumerate(parameters)]
        return [
            partial(functional.linear, weight=whole[i], bias=whole[i + 1]) for i in range(0, len(whole), 2)
        ]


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
    layer: Layer, rows: Tensor, products: Products, attend: Attention, rates: Dropouts
) -> Tensor:
    into_heads, out_of_heads, widen, narrow = products.of(layer)
    update = attend(into_heads(rows.to(products.dtype)), layer.n_heads, rates.probabilities)
    update = out_of_heads(dropped(update, rates.heads))
    rows = _normalized(layer.attention_norm, rows + dropped(update, rates.attention))
    # These are the widest rows, so they are activated in place unless a backward pass needs them.
    update = widen(rows.to(products.dtype))
    update = narrow(layer.activation(update, out=None if update.requires_grad else update))
    return _normalized(layer.output_norm, rows + dropped(update, rates.feed_forward))


def encode(
    network: Network, rows: Tensor, products: Products, attend: Attention, is_train: bool
) -> Iterator[Tensor]:
    """Takes what `look_up` gives. Yields the embeddings, and then each layer's output."""
    embeddings = network.embeddings
    rows = dropped(_normalized(embeddings.norm, rows), embeddings.dropout if is_train else 0.0)
    if (projection := embeddings.projection) is not None:
        rows = functional.linear(rows, projection.weight, projection.bias)
    yield rows
    for layer in network.layers:
        rows = _through_layer(layer, rows, products, attend, layer.dropouts if is_train else _NO_DROPOUT)
        yield rows
