"""Gives a pipeline's components and layers their fast forms, takes them away, and describes them."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spacy.language import Language
from spacy.ml import staticvectors
from spacy.pipeline import Tok2Vec
from spacy.pipeline.transition_parser import Parser
from spacy.vectors import Mode
from thinc.api import Model

from ..fusion.planner import Rule, plan_for
from ..fusion.record import device_of, is_fusable, own_forward
from ..upstream.spacy_internals import Component, replace_component
from ..upstream.thinc_internals import Forward
from .component import Stage
from .layers.vector_lookup import lookup_obstacle
from .registry import COMPONENTS, LAYERS, REBINDINGS, RUNNER, Unavailable, find, load, obstacle_of
from .runner.language import Runner, remove_runner
from .tokens.tokenizer import enlarge_cache, restore_tokenizer, tokenizer_obstacle
from .training.kept import forget_corpora

# For each reason why fast forms are unavailable, the names of what it affects.
Setbacks = defaultdict[str, list[str]]


def model_of(component: Component) -> Model | None:
    model = getattr(component, "model", None)
    return model if isinstance(model, Model) else None


def models_of(nlp: Language) -> list[Model]:
    return [model for _, component in nlp.components if (model := model_of(component))]


def layer_rules(model: Model, setbacks: Setbacks) -> dict[Forward, Rule]:
    """The rules for those of spaCy's layers that the model has."""
    rules: dict[Forward, Rule] = {}
    for node in model.walk():
        if form := find(LAYERS, forward := own_forward(node)):
            try:
                rules[forward] = load(form)
            except Unavailable as reason:
                rules[forward] = str(reason)
                setbacks[str(reason)].append(node.name)
    return rules


def _fast_form(name: str, component: Component, setbacks: Setbacks) -> Component:
    """The component itself if it has none."""
    form = find(COMPONENTS, type(component))
    if form is None:
        return component
    try:
        fast: Any = load(form)
    except Unavailable as reason:
        setbacks[str(reason)].append(name)
        return component
    return fast._adopt(component)


def _stock_form(component: Component) -> Component:
    return component._release() if isinstance(component, Stage) else component


def accelerate_components(nlp: Language, host_tensors: bool | None, setbacks: Setbacks) -> None:
    enlarge_cache(nlp)
    for place, (name, component) in enumerate(nlp.components):
        replace_component(nlp, place, _fast_form(name, component, setbacks))
    try:
        load(RUNNER)(nlp)
    except Unavailable as error:
        setbacks[str(error)].append("passing columns between components")
    for name, form in REBINDINGS.items():
        if reason := obstacle_of(form):
            setbacks[reason].append(name)
    encoders: list[Any] = [each for _, each in nlp.components if hasattr(each, "_host_tensors")]
    if host_tensors and not encoders and any(isinstance(each, Tok2Vec) for _, each in nlp.components):
        setbacks["it has no fast form here"].append("tok2vec, whose tensors stay on the device")
    if host_tensors is None:
        host_tensors = any(encoder._host_tensors for encoder in encoders)
    for encoder in encoders:
        encoder._host_tensors = host_tensors


def restore_components(nlp: Language) -> None:
    forget_corpora(nlp)
    remove_runner(nlp)
    restore_tokenizer(nlp)
    for place, (_, component) in enumerate(nlp.components):
        replace_component(nlp, place, _stock_form(component))


def slow_components(nlp: Language) -> Iterator[str]:
    """A message for each component that is many times slower than its user may expect."""
    for name, component in nlp.components:
        model, obstacle = model_of(component), None
        if isinstance(component, Stage):
            obstacle = component._obstacle() if component._warns else None
        elif isinstance(component, Parser) and not find(COMPONENTS, type(component)):
            obstacle = f"{type(component).__name__} has no fused form"
        if obstacle and model and is_fusable(model):
            remedy = "Only the plain `parser` and `ner`, with their usual model, decode on the card"
            yield f"{name} keeps spaCy's own loop on the CPU: {obstacle}. {remedy}"


def steps_its_model(component: object) -> bool:
    return isinstance(component, Stage) and component._steps_its_model


def component_obstacle(component: object) -> str | None:
    """Why `accelerate` leaves a component to its own code, if it does."""
    if isinstance(component, Stage):
        return component._obstacle()
    if form := find(COMPONENTS, type(component)):
        return obstacle_of(form)
    if inspect.isfunction(component):
        return "it is a function"
    return f"{type(component).__name__} has no fused form"


def describe_tokenizer(nlp: Language) -> str:
    if obstacle := tokenizer_obstacle(nlp):
        return f"its own code, since {obstacle}"
    return "splits each distinct chunk of text once" if isinstance(nlp, Runner) else "not accelerated"


def describe_vectors(nlp: Language) -> Iterator[str]:
    """A line for `explain`, if a fused layer reads pretrained vectors."""
    layers = (node for model in models_of(nlp) for node in model.walk())
    readers = (node for node in layers if own_forward(node) is staticvectors.forward)
    if reader := next((node for node in readers if plan_for(node).is_fused), None):
        if obstacle := lookup_obstacle(device_of(reader), nlp.vocab.vectors):
            yield f"vectors: looked up on the host, since {obstacle}"
        elif nlp.vocab.vectors.mode == Mode.floret:
            yield "vectors: floret's n-grams are hashed and averaged in a kernel"


def describe_component(component: object) -> str:
    obstacle = component_obstacle(component)
    if isinstance(component, Stage):
        return f"{component._fallback}, since {obstacle}" if obstacle else component._summary
    if obstacle is None:
        return "not accelerated"
    return f"its own {'code' if inspect.isfunction(component) else 'methods'}, since {obstacle}"
