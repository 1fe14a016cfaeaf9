"""Gives `nlp.pipe(n_process=...)` workers that can use the card, which spaCy's forked ones cannot."""

from collections.abc import Callable, Iterator
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import Model

from ...ops.support.mixin import KernelMethods
from ...upstream.rebinding import WHILE_ACTIVE
from ...upstream.spawn_data import keep_unguarded_script_from_workers


def _model_on_our_backend(nlp: Language) -> Model | None:
    models = (getattr(component, "model", None) for _, component in nlp.components)
    return next((each for each in models if isinstance(getattr(each, "ops", None), KernelMethods)), None)


def spawn_workers(activate: Callable[..., object]) -> None:
    """Lets `nlp.pipe` start workers that can use the card. Each of them first calls `activate`."""

    def choosing_workers(forking: Callable[..., Iterator[Doc]]) -> Callable[..., Iterator[Doc]]:
        def pipe(nlp: Language, *arguments: Any) -> Iterator[Doc]:
            if (model := _model_on_our_backend(nlp)) is None:
                return forking(nlp, *arguments)
            # Workers need many of spaCy's private names, which no other program should depend on.
            from .pool import pipe_in_workers

            return pipe_in_workers(activate, model, nlp, *arguments)

        return pipe

    def hiding_our_models(has_gpu_model: Callable[..., bool]) -> Callable[..., bool]:
        return lambda nlp, disabled: not _model_on_our_backend(nlp) and has_gpu_model(nlp, disabled)

    keep_unguarded_script_from_workers()
    # spaCy asks for a GPU model only to warn that its own workers will fail.
    for name, wrapper in (("_multiprocessing_pipe", choosing_workers), ("_has_gpu_model", hiding_our_models)):
        # Should spaCy drop these names, it forks, and the first call in a worker says that it cannot run.
        if name in vars(Language):
            WHILE_ACTIVE.wrap(Language, name, wrapper)
