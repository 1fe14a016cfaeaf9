"""`nlp.update` for a pipeline that only reads its examples, so that they need no copies."""

from collections.abc import Iterable
from typing import Any

from spacy.language import Language
from spacy.training import Example, validate_examples
from thinc.api import Optimizer

from ...upstream.spacy_internals import default_optimizer, with_plain_floats
from ..component import Stage
from ..tokens.examples import ExampleBatch, is_plain


def only_reads_examples(nlp: Language) -> bool:
    return all(
        isinstance(component, Stage) and component._only_reads_examples()
        for _, component in nlp.pipeline
        if hasattr(component, "update")
    )


def update(
    nlp: Language,
    examples: Iterable[Example],
    drop: float,
    sgd: Optimizer | None,
    losses: dict[str, float],
    exclude: Iterable[str],
) -> dict[str, float]:
    """spaCy's loop, for a call in which no component annotates or has options of its own."""
    validate_examples(examples, "Language.update")
    # spaCy's copies have neither an example's class nor its alignment.
    batch = ExampleBatch([each if is_plain(each) else Example(each.x, each.y) for each in examples])
    sgd = default_optimizer(nlp) if sgd is None else sgd
    component: Any
    for name, component in nlp.pipeline:
        if name not in exclude and hasattr(component, "update"):
            component.update(batch, sgd=None, losses=losses, drop=drop)
            if sgd not in (None, False) and component.is_trainable:
                component.finish_update(sgd)
    return with_plain_floats(losses)
