"""Accelerates every pipeline in a program that does not ask for it.

Importing thinc starts CUDA, and this module must not. So each function imports its work when it runs.
"""

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from .upstream.spawn_data import send_to_children

if TYPE_CHECKING:
    from spacy.language import Language
    from thinc.api import Ops


def install(device: str = "auto", *, precision: str | None = None) -> "Ops":
    """`activate`, and then `accelerate` each spaCy pipeline that is loaded or built until `deactivate`.

    That includes the components that are added to it later. The arguments are those of the two functions.
    """
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _InstallOnImport)]
    # This comes first, so that a program without spaCy gets its error before anything has changed.
    import spacy  # noqa: F401

    from .acceleration import check_precision
    from .activation import activate

    check_precision(precision)
    ops = activate(device)
    accelerate_every_pipeline(precision)
    return ops


def accelerate_every_pipeline(precision: str | None) -> None:
    """Until `deactivate`, and on the active device, whatever a config's hook says."""
    from .acceleration import accelerate
    from .callbacks import remove_hooks, without_activation
    from .nlp.pipeline import models_of
    from .serving.workers.copies import has_complete_copies as is_accelerated
    from .upstream.config_hooks import after_loading, around_add_pipe, around_creation

    def add_and_accelerate(nlp: "Language", add: Callable[[], object]) -> None:
        # The first model gets our precision. Later ones get the pipeline's, which its user may have changed.
        chosen = None if models_of(nlp) else precision
        add()
        # This leaves alone a pipeline that is still being built, or has been restored.
        if is_accelerated(nlp):
            accelerate(nlp, precision=chosen)

    around_creation(without_activation, lambda nlp: accelerate(remove_hooks(nlp), precision=precision))
    after_loading(remove_hooks)
    around_add_pipe(add_and_accelerate)


def install_on_import(device: str, precision: str | None) -> None:
    """Calls `install` once the program has imported spaCy, here and in each process that it spawns.

    Until then the program can still set CUDA_VISIBLE_DEVICES, or fork, as a server does for its workers.
    """
    finder = _InstallOnImport(device, precision)
    sys.meta_path.insert(0, finder)
    send_to_children(finder)
    # A fork server would import the script, and with it spaCy, before any child has got the finder.
    multiprocessing.set_forkserver_preload([])
    # The program can still tell its fork server to import spaCy, and no finder is asked after that.
    if "spacy" in sys.modules:
        finder.install()


@dataclass(frozen=True)
class _InstallOnImport:
    """An import finder. Unpickling it in another process puts it to work there."""

    device: str
    precision: str | None

    def __reduce__(self) -> tuple[Callable[..., None], tuple[str, str | None]]:
        return install_on_import, (self.device, self.precision)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "spacy":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                self.install()

            spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec

    def install(self) -> None:
        try:
            install(self.device, precision=self.precision)
        except RuntimeError as error:
            # A library that can do without spaCy might catch any other exception, and hide the cause.
            raise SystemExit(f"Error: {error}") from None
        from .activation import fell_back_to_cpu

        # With no card, each child would only repeat the warning.
        if fell_back_to_cpu():
            send_to_children(None)
