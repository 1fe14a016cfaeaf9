"""Which of thinc's layers we know, and putting their fused forms in and out."""

from collections.abc import Iterable, Mapping

from thinc.model import Model

from ..layers import group_norm, prelu, stateless
from ..upstream.thinc_internals import Forward, thinc_forward
from .optimizer import FusedUpdateModel
from .planner import FusedForward, Rule, forget_plan
from .record import Record, own_forward, replacement_of
from .residence import return_sparse_layers_to_host
from .steps import (
    attention,
    blocks,
    concatenate,
    containers,
    embeddings,
    linear,
    lstm,
    padded,
    reductions,
    routing,
    single_kernels,
    sparse_linear,
    sums,
)
from .steps.activations import DENSE_LAYERS

# By the module of thinc.layers that defines the layer.
_RULES: dict[str, Rule] = {
    "add": sums.Add,
    "array_getitem": embeddings.Column,
    "chain": None,
    "concatenate": concatenate.Concatenate,
    "dropout": single_kernels.Dropout,
    "embed": embeddings.Embed,
    "expand_window": single_kernels.Window,
    "hashembed": embeddings.HashEmbed,
    "layernorm": blocks.Blocks,
    "linear": linear.Linear,
    "list2array": routing.ListToArray,
    "list2ragged": routing.ListToRagged,
    "logistic": single_kernels.Sigmoid,
    "lstm": lstm.Lstm,
    "maxout": blocks.Blocks,
    # thinc's layer drops the result of its softmax, and models are trained on the logits that it gives.
    "multisoftmax": linear.Affine,
    "noop": routing.Noop,
    "parametricattention": attention.Attention,
    "parametricattention_v2": attention.Attention,
    "ragged2list": routing.RaggedToList,
    "reduce_first": reductions.First,
    "reduce_last": reductions.Last,
    "reduce_max": reductions.Max,
    "reduce_mean": reductions.Mean,
    "reduce_sum": reductions.Sum,
    "residual": sums.Residual,
    "resizable": None,
    "sigmoid_activation": single_kernels.Sigmoid,
    "softmax": linear.Softmax,
    "softmax_activation": single_kernels.Softmax,
    "sparselinear": sparse_linear.SparseLinear,
    "with_array": routing.WithArray,
    "with_array2d": routing.WithArray,
    "with_flatten": containers.WithFlattenToMatrix,
    "with_flatten_v2": containers.WithFlatten,
    "with_getitem": routing.WithGetitem,
    "with_list": containers.WithList,
    "with_padded": padded.WithPadded,
    "with_ragged": containers.WithRagged,
}
THINC_RULES: Mapping[Forward, Rule] = {
    **{thinc_forward(module): rule for module, rule in _RULES.items()},
    **dict.fromkeys(DENSE_LAYERS, linear.Dense),
    group_norm.forward: single_kernels.GroupNorm,
    prelu.forward: single_kernels.PReLU,
    stateless.forward: single_kernels.Stateless,
}


def fuse(model: Model, rules: Mapping[Forward, Rule], precision: str) -> None:
    record = Record(precision)
    for node in model.walk():
        original = own_forward(node)
        # A custom forward may be any callable, hashable or not.
        if any(original is known for known in rules):
            fuse_layer(node, rules[original], record)
    if type(model) is Model:
        model.__class__ = FusedUpdateModel


def fuse_layer(node: Model, rule: Rule, record: Record) -> None:
    forget_plan(node)
    # Without `init`, thinc would drop the layer's initializer.
    node.replace_callbacks(FusedForward(own_forward(node), rule, record), init=node.init)


def unfuse(model: Model) -> None:
    for node in model.walk():
        forget_plan(node)
        node.replace_callbacks(own_forward(node), init=node.init)
        if type(node) is FusedUpdateModel:
            node.__class__ = Model  # type: ignore[assignment]
    return_sparse_layers_to_host(model)


def precision_of(models: Iterable[Model]) -> str:
    """What `accelerate` chose for these models. Layers that were fused later have float32, and give way."""
    replacements = (replacement_of(node) for model in models for node in model.walk())
    chosen = (replacement.record.precision for replacement in replacements if replacement)
    return next((precision for precision in chosen if precision != "float32"), "float32")
