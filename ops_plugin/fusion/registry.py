"""Which of thinc's layers we know, and putting their fused forms in and out."""

from collections.abc import Mapping

from thinc.model import Model

from .optimizer import FusedUpdateModel
from .planner import FusedForward, Rule, forget_plan
from .record import Record, own_forward, replacement_of
from .residence import return_guests_to_host
from .steps import attention, blocks, concatenate, linear, lstm, padded, reductions, routing, sparse_linear
from .thinc_internals import Forward, thinc_forward

_ONLY_IN_EMBEDDINGS = "it is fused only within spaCy's MultiHashEmbed"

# By the module of thinc.layers that defines the layer.
_RULES: dict[str, Rule] = {
    "array_getitem": _ONLY_IN_EMBEDDINGS,
    "chain": None,
    "concatenate": concatenate.Concatenate,
    "dropout": blocks.Blocks,
    "expand_window": blocks.Blocks,
    "hashembed": _ONLY_IN_EMBEDDINGS,
    "layernorm": blocks.Blocks,
    "linear": linear.Linear,
    "list2array": routing.ListToArray,
    "list2ragged": routing.ListToRagged,
    "lstm": lstm.Lstm,
    "maxout": blocks.Blocks,
    "mish": blocks.Blocks,
    "parametricattention": attention.Attention,
    "parametricattention_v2": attention.Attention,
    "ragged2list": routing.RaggedToList,
    "reduce_first": reductions.First,
    "reduce_last": reductions.Last,
    "reduce_max": reductions.Max,
    "reduce_mean": reductions.Mean,
    "reduce_sum": reductions.Sum,
    "residual": blocks.Blocks,
    "resizable": None,
    "softmax": linear.Softmax,
    "sparselinear": sparse_linear.SparseLinear,
    "with_array": routing.WithArray,
    "with_getitem": routing.WithGetitem,
    "with_padded": padded.WithPadded,
}
THINC_RULES: Mapping[Forward, Rule] = {thinc_forward(module): rule for module, rule in _RULES.items()}


def fuse(model: Model, rules: Mapping[Forward, Rule], tf32: bool) -> None:
    record = Record(tf32)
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
    return_guests_to_host(model)


def uses_tf32(model: Model) -> bool:
    return any(replacement.record.tf32 for replacement in map(replacement_of, model.walk()) if replacement)
