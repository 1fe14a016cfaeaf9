"""Lets us see each pipeline, and its config, while spaCy builds it. Each hook lasts until `deactivate`."""

from collections.abc import Callable
from contextvars import ContextVar

from spacy.language import Language
from thinc.api import Config

from .rebinding import WHILE_ACTIVE, WHILE_INSTALLED

# Inside `from_config`, the pipelines that have been made so far. A component's factory may make one too.
_unfinished: ContextVar[list[Language] | None] = ContextVar("ops_plugin_unfinished", default=None)


def around_creation(before: Callable[[Config], Config], after: Callable[[Language], object]) -> None:
    """Passes each pipeline's config through `before`, and gives each new pipeline to `after`.

    One that is built from a config has all its components by then.
    """

    def wrapping_init(original: Callable[..., None]) -> Callable[..., None]:
        def init(nlp: Language, /, *arguments: object, **options: object) -> None:
            original(nlp, *arguments, **options)
            if (unfinished := _unfinished.get()) is None:
                after(nlp)
            else:
                unfinished.append(nlp)

        return init

    def wrapping_from_config(original: classmethod) -> classmethod:
        def from_config(cls: type[Language], /, config: Config | None = None, **options: object) -> Language:
            made: list[Language] = []
            token = _unfinished.set(made)
            try:
                nlp = original.__func__(cls, before(config or Config()), **options)
            finally:
                _unfinished.reset(token)
            for each in made:
                after(each)
            return nlp

        return classmethod(from_config)

    WHILE_INSTALLED.wrap(Language, "__init__", wrapping_init)
    WHILE_INSTALLED.wrap(Language, "from_config", wrapping_from_config)


def after_loading(after: Callable[[Language], Language]) -> None:
    """Loading a pipeline's weights also gives it the config that was saved with them."""
    for name in ("from_disk", "from_bytes"):
        WHILE_INSTALLED.wrap(Language, name, lambda load: lambda *args, **kw: after(load(*args, **kw)))


def around_add_pipe(adding: Callable[[Language, Callable[[], object]], None]) -> None:
    """`adding` gets the pipeline and a function that adds the component, which it may then replace."""

    def wrapping(original: Callable[..., object]) -> Callable[..., object]:
        def add_pipe(
            nlp: Language, /, factory_name: str, name: str | None = None, **options: object
        ) -> object:
            adding(nlp, lambda: original(nlp, factory_name, name, **options))
            return nlp.get_pipe(factory_name if name is None else name)

        return add_pipe

    WHILE_INSTALLED.wrap(Language, "add_pipe", wrapping)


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
