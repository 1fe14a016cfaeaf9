"""Every rebinding in spaCy's `Language`, its module and its `Scorer`. Each lasts until `deactivate`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

from spacy.language import Language
from spacy.scorer import Scorer
from spacy.training import Example
from thinc.api import Config

from ..upstream.rebinding import WHILE_ACTIVE
from .registry import SCORER, TRAINING, Unavailable, load


def score_in_batches() -> None:
    """Lets fast components count their scores over all the examples at once."""

    def batching(original: Callable[..., dict[str, object]]) -> Callable[..., dict[str, object]]:
        @wraps(original)
        def score(self: Scorer, examples: Iterable[Example], **options: bool) -> dict[str, object]:
            try:
                fast: Any = load(SCORER)
            except Unavailable:
                return original(self, examples, **options)
            if not fast.takes(self, examples):
                return original(self, examples, **options)
            return fast(self, examples).score(**options)

        return score

    WHILE_ACTIVE.wrap(Scorer, "score", batching)


def extend_training() -> None:
    """Lets `spacy train` read its corpus once, and save safely. `accelerate` warns of what is unavailable."""
    for form in TRAINING.values():
        with suppress(Unavailable):
            load(form)()


def around_from_config(before: Callable[[Config], Config], after: Callable[[Language], Language]) -> None:
    """Passes each pipeline's config through `before`, and what is built from it through `after`."""

    def wrapping(original: classmethod) -> classmethod:
        def from_config(cls: type[Language], /, config: Config | None = None, **options: Any) -> Language:
            return after(original.__func__(cls, before(config or Config()), **options))

        return classmethod(from_config)

    WHILE_ACTIVE.wrap(Language, "from_config", wrapping)


def on_pipeline_config(listener: Callable[[Config], None]) -> None:
    """Calls `listener` with each config that spaCy gives to a pipeline.

    spaCy does that once the components are built and before it loads or initializes their weights.
    """

    def notifying(original: property) -> property:
        def set_config(nlp: Language, config: Config) -> None:
            original.__set__(nlp, config)
            listener(config)

        return original.setter(set_config)

    WHILE_ACTIVE.wrap(Language, "config", notifying)
