"""The backends that `compare` sets side by side, and loading a pipeline on each."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import spacy
from spacy.language import Language
from thinc.api import use_ops

from ..acceleration import accelerate
from ..activation import activate, deactivate
from ..callbacks import is_our_hook
from ..device.cuda import gpu
from .errors import InputError


@dataclass(frozen=True)
class Side:
    name: str
    backend: Callable[[], AbstractContextManager[object]]
    timed: bool = True
    wait: Callable[[], None] = lambda: None  # returns once the device has finished
    prepare: Callable[[Language], Language] = lambda nlp: nlp

    @contextmanager
    def open(self, pipeline: str) -> Iterator[Language]:
        """A fresh copy of the pipeline, on this side's backend for the length of the block."""
        with self.backend():
            yield self.prepare(load_without_plugin_hooks(pipeline))


def choose_sides(has_gpu: bool) -> list[Side]:
    """The sides that this machine can run. The first is the reference."""
    cpu = Side("CPU", partial(use_ops, "cpu"))
    if not has_gpu:
        return [
            cpu,
            Side("Plugin (emulator)", partial(_activated, "emulator"), timed=False, prepare=accelerate),
        ]
    return [
        cpu,
        Side("Stock CuPy", partial(use_ops, "cupy"), wait=gpu.synchronize),
        Side("Plugin", partial(_activated, "gpu"), wait=gpu.synchronize, prepare=accelerate),
    ]


@contextmanager
def _activated(device: str) -> Iterator[None]:
    activate(device)
    try:
        yield
    finally:
        deactivate()


def load_without_plugin_hooks(pipeline: str) -> Language:
    """A hook saved in the pipeline's config would put every side on the plugin."""
    try:
        settings = spacy.util.load_config(_find_config(pipeline)).get("nlp", {})
        overrides = {f"nlp.{hook}": None for hook, setting in settings.items() if is_our_hook(setting)}
        return spacy.load(pipeline, config=overrides)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"cannot load the pipeline {pipeline}: {error}") from error


def _find_config(pipeline: str) -> Path:
    if Path(pipeline).is_file():
        raise InputError(f"{pipeline} is a file, not a pipeline. The order is: compare PIPELINE TEXTS.")
    if pipeline and spacy.util.is_package(pipeline):
        candidates = sorted(spacy.util.get_package_path(pipeline).glob("*/config.cfg"))
    elif Path(pipeline).is_dir():
        candidates = list(Path(pipeline).glob("config.cfg"))
    else:
        raise InputError(
            f"{pipeline} is neither an installed package nor a folder. "
            f"If it is one of spaCy's pipelines, run: python -m spacy download {pipeline}"
        )
    if not candidates:
        raise InputError(f"{pipeline} is not a spaCy pipeline: it has no config.cfg.")
    return candidates[0]
