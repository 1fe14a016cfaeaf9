"""Every rebinding in spaCy's `Language`, its module and its `Scorer`. Each lasts until `deactivate`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import spacy.language
from spacy.language import Language
from spacy.scorer import Scorer
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Config

from ..fusion.in_use import InUse
from ..upstream import spacy_internals
from ..upstream.rebinding import WHILE_ACTIVE
from .component import FastStage
from .registry import SCORER, TRAINING, Unavailable, load
from .runner.calls import LookAhead


def _pipe_keeping_batches(
    docs: Iterable[Doc], proc: Any, kwargs: dict[str, Any], **options: Any
) -> Iterator[Doc]:
    """spaCy's own function wraps each component's stream in a generator, which hides the batches in it."""
    with InUse(proc):
        if not isinstance(proc, FastStage):
            return spacy_internals.pipe_through(docs, proc=proc, kwargs=kwargs, **options)
        return proc.pipe(docs, **kwargs)


def pass_batches() -> None:
    """Lets fast components that follow each other in `nlp.pipe` share what they have read of a batch."""
    # Should spaCy drop the name, each component reads the docs for itself.
    if "_pipe" in vars(spacy.language):
        WHILE_ACTIVE.replace(spacy.language, "_pipe", _pipe_keeping_batches)


def share_replays() -> None:
    """Tells components in a call of `nlp` which others follow them, so that one replay serves them all."""

    def looking_ahead(original: Callable[..., Doc]) -> Callable[..., Doc]:
        @wraps(original)
        def call(self: Language, text: str | Doc, **options: object) -> Doc:
            with InUse(self):
                if not options and (look_ahead := LookAhead(self.pipeline)):
                    options["component_cfg"] = look_ahead
                return original(self, text, **options)

        return call

    WHILE_ACTIVE.wrap(Language, "__call__", looking_ahead)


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
