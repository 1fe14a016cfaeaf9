"""Lets our callbacks see a pipeline's config while spaCy builds it. Each hook lasts until `deactivate`."""

from collections.abc import Callable
from typing import Any

from spacy.language import Language
from thinc.api import Config

from .rebinding import WHILE_ACTIVE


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
