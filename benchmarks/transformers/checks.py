"""The checks that are not timed: how close `trf_data` is to stock's, and whether training repeats."""

import hashlib
from collections.abc import Sequence

from spacy.language import Language
from thinc.api import fix_random_seed

from ..results import Row
from .heads import HEADS
from .outputs import MOST_FLOAT32_ERROR, PRECISIONS, last_layers, layer_error
from .pipelines import Pipelines
from .sides import Side
from .workloads import Training


def closeness(pipelines: Pipelines, texts: Sequence[str]) -> Row:
    on_gpu, layers = not pipelines.dry_run, []
    for side in (Side("stock", on_gpu), *(Side("ours", on_gpu, precision) for precision in PRECISIONS)):
        with side.active():
            layers.append(last_layers(pipelines.en_core_web_trf(side), texts))
    stock, *ours = layers
    errors = {name: layer_error(each, stock) for name, each in zip(PRECISIONS, ours, strict=True)}
    # The narrow formats need only be closer than zeros would be, which an overflow is not.
    met = errors["float32"] <= MOST_FLOAT32_ERROR and all(error < 1 for error in errors.values())
    return {"name": "closeness", "errors": errors, "met": met}


def _digests(nlp: Language) -> list[bytes]:
    """One for the transformer's weights, and one for each head's."""
    transformer = hashlib.sha256()
    for layer in nlp.get_pipe("transformer").model.walk():
        for shim in layer.shims:
            for parameter in shim._model.parameters():
                transformer.update(parameter.detach().cpu().contiguous().numpy())
    heads = (hashlib.sha256(nlp.get_pipe(name).model.to_bytes()) for name in HEADS)
    return [each.digest() for each in (transformer, *heads)]


def _trained_digests(training: Training, side: Side) -> list[bytes]:
    nlp = training.load(side)
    steps, before = training.calls(nlp, warming=False), _digests(nlp)
    fix_random_seed(0)
    for step in steps:
        step()
    after = _digests(nlp)
    if any(old == new for old, new in zip(before, after, strict=True)):
        raise RuntimeError("training left a component's weights as they were")
    return after


def repeating(training: Training, precision: str) -> Row:
    side = Side("ours", not training.pipelines.dry_run, precision)
    with side.active():
        first, second = (_trained_digests(training, side) for _ in range(2))
    return {"name": f"repeating/{precision}", "steps": training.n_steps, "repeats": first == second}
