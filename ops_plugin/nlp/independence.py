"""Finds the components in which a doc's result may depend on the other docs of its batch.

What is not known to keep docs apart is taken to mix them. A model is judged by its layers' own functions, so
the answer holds on any backend, accelerated or not.
"""

import math
from typing import NamedTuple

from spacy.pipeline import EntityLinker, Pipe
from thinc.api import Model

from ..fusion.batch import Form
from ..fusion.planner import plan_for
from ..fusion.record import is_fusable, on_card_of, own_forward
from .pipeline import model_of


def _modules(package: str, names: str) -> frozenset[str]:
    return frozenset(f"{package}.{name}" for name in names.split())


# Layers are known by the module of their function. These work row by row or doc by doc, and any sublayers
# that they have run side by side.
_KEEP_APART = _modules(
    "thinc.layers",
    "add array_getitem clipped_linear concatenate dish dropout embed gelu hard_swish hard_swish_mobilenet "
    "hashembed layernorm linear logistic maxout mish multisoftmax noop parametricattention "
    "parametricattention_v2 reduce_first reduce_last reduce_max reduce_mean reduce_sum relu residual "
    "resizable sigmoid sigmoid_activation softmax softmax_activation sparselinear swish with_cpu "
    "with_getitem",
) | _modules(
    "spacy",
    "ml._character_embed ml._precomputable_affine ml.extract_ngrams ml.extract_spans ml.featureextractor "
    "ml.tb_framework pipeline.tok2vec",
)
# A transformer's spans never see each other, whatever layers it has. These are judged as a whole.
_TRANSFORMERS = (
    "spacy_curated_transformers.models.architectures",
    "spacy_transformers.layers.transformer_model",
)
_KEEP_APART |= _modules("spacy_curated_transformers.models", "listeners pooling") | _modules(
    "spacy_transformers.layers", "listener split_trf trfs2arrays"
)
# These also keep docs apart, and give their output in a form of their own.
_GIVE = {
    "thinc.layers.list2array": Form.MATRIX,
    "thinc.layers.list2ragged": Form.RAGGED,
    "thinc.layers.ragged2list": Form.LIST,
    "spacy.ml.models.span_finder": Form.MATRIX,
    "spacy.ml.staticvectors": Form.RAGGED,
}
_KNOWN_PACKAGES = "spacy.", "spacy_curated_transformers.", "spacy_transformers.", "ops_plugin."


class _Flow(NamedTuple):
    """What is known of a layer's output."""

    form: Form | None
    reach: float = 0  # how many rows of a neighbouring doc can affect a row
    cause: str = ""  # a layer that adds to the reach


def _through(layer: Model, flow: _Flow) -> _Flow:
    module = getattr(own_forward(layer), "__module__", None)
    if module == "thinc.layers.chain":
        for sublayer in layer.layers:
            flow = _through(sublayer, flow)
        return flow
    if module in ("thinc.layers.with_array", "thinc.layers.with_array2d"):
        inner = _through(layer.layers[0], _Flow(Form.MATRIX))
        # thinc puts rows of zeros between the arrays of a list, but not between the sequences of a Ragged.
        padding = layer.attrs["pad"] if flow.form is Form.LIST else 0
        return _widened(flow, inner.reach - padding, inner.cause)
    if module == "thinc.layers.expand_window":
        return _widened(flow, layer.attrs["window_size"], f"its {layer.name} layer sees into the next doc")
    if module in _TRANSFORMERS:
        return flow
    if module in _GIVE:
        return flow._replace(form=_GIVE[module])
    if module in _KEEP_APART:
        branches = [_through(sublayer, flow) for sublayer in layer.layers] or [flow]
        widest = max(branches, key=lambda branch: branch.reach)
        return widest if all(each.form is widest.form for each in branches) else widest._replace(form=None)
    # A combinator's name goes on to list all its sublayers, in brackets.
    cause = f"its {layer.name.partition('(')[0]} layer is not known to keep docs apart"
    if not is_fusable(layer):
        return _Flow(None, math.inf, cause)
    with on_card_of(layer):
        plan = plan_for(layer)
        return _widened(flow._replace(form=plan.gives or flow.form), plan.reach(flow.form), cause)


def _widened(flow: _Flow, reach: float, cause: str) -> _Flow:
    return _Flow(flow.form, flow.reach + reach, cause) if reach > 0 else flow


def why_docs_may_mix(component: object) -> str | None:
    """None if each doc is sure to get what it would get alone, rounding aside."""
    pipe = getattr(component, "pipe", None)
    if pipe is None or getattr(pipe, "__func__", None) is Pipe.pipe:
        return None
    if not type(component).__module__.startswith(_KNOWN_PACKAGES):
        return f"{type(component).__name__} is not one of spaCy's classes"
    model = model_of(component)  # type: ignore[arg-type]
    # spaCy gives a linker's model one context at a time.
    if model is None or isinstance(component, EntityLinker):
        return None
    flow = _through(model, _Flow(Form.LIST))
    return flow.cause if flow.reach else None
