"""What all the encoders that we know have in common, and the checks for reading it out of a module."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

# It also takes `out`.
Activation = Callable[..., Tensor]
ModuleT = TypeVar("ModuleT", bound=nn.Module)

_TANH_GELU = partial(functional.gelu, approximate="tanh")
# By the name of the class. `require_known` has made sure of where that comes from.
_ACTIVATIONS: dict[str, Activation] = {
    "GELU": functional.gelu,
    "GELUActivation": functional.gelu,
    "GELUTanh": _TANH_GELU,
    "GeluNew": _TANH_GELU,
    "NewGELUActivation": _TANH_GELU,
    "ReLU": partial(torch.threshold, threshold=0, value=0),
}
_PYTORCH_CLASSES = nn.Dropout, nn.Embedding, nn.GELU, nn.LayerNorm, nn.Linear, nn.ModuleList, nn.ReLU, nn.Tanh
HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
# Hugging Face adds hooks of its own, which only collect the layers' outputs.
_HARMLESS_HOOKS = "transformers.utils.output_capturing"


class Unsupported(Exception):
    """Says why a module has to run its own code."""


class Embeddings(NamedTuple):
    words: nn.Embedding
    positions: nn.Embedding
    types: nn.Embedding | None
    norm: nn.LayerNorm
    dropout: float
    projection: nn.Linear | None
    # RoBERTa counts positions on from this id, and skips the pieces that have it. BERT counts from 0.
    padding_id: int | None


class Dropouts(NamedTuple):
    probabilities: float  # of the attention
    heads: float  # what the heads give
    attention: float  # after their output projection
    feed_forward: float


class Layer(NamedTuple):
    # A weight and a bias for each of four products: queries, keys and values; the attention's output; and
    # the two of the feed-forward block. Each is in parts, whose rows go end to end.
    parameters: tuple[tuple[Tensor, ...], ...]
    n_heads: int
    attention_norm: nn.LayerNorm
    activation: Activation
    output_norm: nn.LayerNorm
    dropouts: Dropouts


class Network(NamedTuple):
    embeddings: Embeddings
    layers: Sequence[Layer]

    @property
    def width(self) -> int:
        return len(self.layers[0].parameters[-1][0])

    @property
    def head_size(self) -> int:
        return self.width // self.layers[0].n_heads


def expect(module: object, kind: type[ModuleT]) -> ModuleT:
    if type(module) is not kind:
        raise Unsupported(f"its module has a {type(module).__name__} in place of a {kind.__name__}")
    return module


def rate_of(dropout: object) -> float:
    return expect(dropout, nn.Dropout).p


def table_of(module: object) -> nn.Embedding:
    table = expect(module, nn.Embedding)
    if table.max_norm is not None or table.scale_grad_by_freq or table.sparse:
        raise Unsupported("an embedding table has options that we do not know")
    return table


def activation_of(module: nn.Module) -> Activation:
    name = type(module).__name__
    if name not in _ACTIVATIONS:
        raise Unsupported(f"its activation is {name}")
    return _TANH_GELU if getattr(module, "approximate", None) == "tanh" else _ACTIVATIONS[name]


def parameters_of(*products: Sequence[object]) -> tuple[tuple[Tensor, ...], ...]:
    """Takes the linear modules of each product."""
    linears = [[expect(part, nn.Linear) for part in parts] for parts in products]
    if any(part.bias is None for parts in linears for part in parts):
        raise Unsupported("a linear layer has no bias")
    return tuple(tuple(getattr(p, name) for p in parts) for parts in linears for name in ("weight", "bias"))


def require_known(root: nn.Module, homes: Collection[str]) -> None:
    """Every class must be one of PyTorch's plain ones, or come from one of these Python modules."""
    for name, module in root.named_modules():
        if type(module) not in _PYTORCH_CLASSES and type(module).__module__ not in homes:
            raise Unsupported(f"its module {name} is a {type(module).__name__}")
        hooks = [hook for kind in HOOKS for hook in getattr(module, kind).values()]
        if "forward" in vars(module) or any(getattr(h, "__module__", "") != _HARMLESS_HOOKS for h in hooks):
            raise Unsupported(f"its module {name or type(module).__name__} has a hook, or another forward")


def require_runnable(network: Network, root: nn.Module, place: torch.device) -> None:
    shapes = {(each.n_heads, *(p.shape for ps in each.parameters for p in ps)) for each in network.layers}
    if len(shapes) != 1:
        raise Unsupported("its layers are not all of one size")
    for weights in root.parameters():
        if type(weights) is not nn.Parameter or weights.dtype != torch.float32:
            raise Unsupported("its weights are not plain float32")
        if weights.device != place:
            raise Unsupported(f"its weights are on {weights.device}, not {place}")


class ModuleStructure:
    """Tells whether a module is still built as it was. Changes within its weights do not count."""

    def __init__(self, root: nn.Module) -> None:
        self._root, self._parameters = root, list(root.parameters())
        self._addresses = list(map(Tensor.data_ptr, self._parameters))
        # A module keeps its settings in its own dict, and its parts and hooks in dicts within that.
        states = [vars(module) for module in root.modules()]
        self._dicts = [*states, *(state[name] for state in states for name in ("_modules", "_parameters"))]
        self._copies = list(map(dict, self._dicts))
        self._hooks = [state[name] for state in states for name in HOOKS]
        self._n_hooks = sum(map(len, self._hooks))

    def is_that_of(self, root: nn.Module) -> bool:
        try:
            return (
                root is self._root
                and self._dicts == self._copies
                and sum(map(len, self._hooks)) == self._n_hooks
                and list(map(Tensor.data_ptr, self._parameters)) == self._addresses
            )
        except (RuntimeError, ValueError):
            # A tensor was replaced, and comparing tensors gives no plain answer.
            return False
