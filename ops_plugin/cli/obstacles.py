"""Lists what `accelerate` left as it was in a pipeline, from the facts that `explain` also prints."""

from collections.abc import Iterator

from spacy.language import Language

from ..fusion.explain import unfused_layers
from ..nlp.pipeline import component_obstacle, model_of
from ..nlp.tokens.tokenizer import tokenizer_obstacle
from .results import Obstacle


def find_obstacles(nlp: Language) -> Iterator[Obstacle]:
    if reason := tokenizer_obstacle(nlp):
        yield Obstacle("tokenizer", None, reason)
    for name, component in nlp.pipeline:
        if reason := component_obstacle(component):
            yield Obstacle(name, None, reason)
        if model := model_of(component):
            yield from (Obstacle(name, layer, reason) for layer, reason in unfused_layers(model))
