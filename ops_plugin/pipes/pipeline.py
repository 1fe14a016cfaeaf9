"""Accelerates a spaCy pipeline's components, and restores them."""

import warnings
from typing import Any

from spacy.language import Language
from spacy.pipeline.transition_parser import Parser
from thinc.api import Model

from ..fusion.plan import kind_of
from ..fusion.registry import THINC_RULES, WITH_CPU, Rules
from .components import categorizers, taggers, tok2vec
from .parser import decoding as parsers
from .parser.scorer import match_transition_model
from .parser.weights import TRANSITION_MODEL
from .steps import layers

RULES: Rules = {
    **THINC_RULES,
    layers.FEATURES: layers.match_features,
    layers.STATIC_VECTORS: layers.match_static_vectors,
    layers.SPANS: layers.match_spans,
    layers.LISTENER: layers.match_listener,
    WITH_CPU: layers.match_with_cpu,
    TRANSITION_MODEL: match_transition_model,
}

_OURS = (
    tok2vec.Tok2Vec,
    taggers.Tagger,
    taggers.Morphologizer,
    taggers.SentenceRecognizer,
    taggers.EditTreeLemmatizer,
    categorizers.TextCategorizer,
    categorizers.MultiLabel_TextCategorizer,
    categorizers.SpanCategorizer,
    parsers.DependencyParser,
    parsers.EntityRecognizer,
)
# Only these very classes are replaced: a user's subclass may override what ours would.
_TO_OURS: dict[type, type] = {cls.__bases__[-1]: cls for cls in _OURS}
_TO_SPACY = {ours: theirs for theirs, ours in _TO_OURS.items()}
_PARSERS = (parsers.DependencyParser, parsers.EntityRecognizer)


def models_of(nlp: Language) -> list[Model]:
    return [model for _, pipe in nlp.components if isinstance(model := getattr(pipe, "model", None), Model)]


def _change_classes(nlp: Language, classes: dict[type, type]) -> None:
    for i, (name, pipe) in enumerate(nlp._components):
        cls = classes.get(type(pipe))
        if cls in _PARSERS or (cls and type(pipe) in _PARSERS):
            nlp._components[i] = name, parsers.rebuilt(pipe, cls)
        elif cls:
            pipe.__class__ = cls


def accelerate_components(nlp: Language, host_tensors: bool | None) -> None:
    if host_tensors is None:
        host_tensors = any(getattr(pipe, "_host_tensors", False) for _, pipe in nlp.components)
    _change_classes(nlp, _TO_OURS)
    for name, pipe in nlp.components:
        if type(pipe) is tok2vec.Tok2Vec:
            pipe._host_tensors = host_tensors
        if isinstance(pipe, Parser) and kind_of(pipe.model) and (obstacle := _parser_obstacle(pipe)):
            warnings.warn(
                f"{name} keeps spaCy's own loop on the CPU: {obstacle}", RuntimeWarning, stacklevel=3
            )


def _parser_obstacle(pipe: Any) -> str | None:
    return pipe._obstacle() if isinstance(pipe, _PARSERS) else f"{type(pipe).__name__} has no fused form"


def restore_components(nlp: Language) -> None:
    for _, pipe in nlp.components:
        if type(pipe) is tok2vec.Tok2Vec:
            pipe.__dict__.pop("_host_tensors", None)
    _change_classes(nlp, _TO_SPACY)


def describe_component(pipe: Any) -> str:
    if not isinstance(getattr(pipe, "model", None), Model):
        return "on the host, since it has no model"
    if type(pipe) in _TO_OURS:
        return "not accelerated"
    if type(pipe) not in _TO_SPACY:
        return f"its own methods, since {type(pipe).__name__} has no fused form"
    if isinstance(pipe, _PARSERS):
        obstacle = pipe._obstacle()
        return f"spaCy's own loop, since {obstacle}" if obstacle else "decodes in a kernel"
    return (
        "works on whole batches" if kind_of(pipe.model) else "its own methods, since its model is not fused"
    )
