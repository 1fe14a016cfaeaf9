"""The backends that `compare` sets side by side, and loading a pipeline on each."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import spacy
from spacy.language import Language
from thinc.api import require_gpu, use_ops

from ..acceleration import accelerate
from ..activation import activate, deactivate
from ..callbacks import is_our_hook
from ..corpus.errors import InputError
from ..device.cuda import gpu
from ..nlp.layers.characters import known_slots
from .results import CPU, EMULATOR, PLUGIN, STOCK
from .user_code import describe_error

# These are spaCy's errors for a factory and for a function that nothing has registered.
_UNREGISTERED_CODES = "[E002]", "[E893]"


@dataclass(frozen=True)
class Side:
    key: str
    name: str
    backend: Callable[[], AbstractContextManager[object]]
    load: Callable[[], Language]

    @property
    def on_card(self) -> bool:
        return self.key in (STOCK, PLUGIN)

    def wait(self) -> None:
        """Returns once the device has finished."""
        if self.on_card:
            gpu.synchronize()

    @contextmanager
    def open(self) -> Iterator[Language]:
        """A fresh copy of the pipeline, on this side's backend for the length of the block."""
        # Earlier copies must neither hold memory nor be collected on this one's clock.
        gc.collect()
        with self.backend():
            yield self.load()


def choose_sides(pipeline: str, has_gpu: bool, precision: str, batch_size: int | None) -> list[Side]:
    """The sides that this machine can run. The first is the CPU, and the last is the plugin."""

    def load() -> Language:
        nlp = load_without_plugin_hooks(pipeline)
        nlp.batch_size = batch_size or nlp.batch_size
        return nlp

    def load_accelerated() -> Language:
        # This cache of words belongs to the process, so an earlier copy of the pipeline has filled it.
        known_slots.cache_clear()
        return accelerate(load(), precision=precision)

    cpu = Side(CPU, "CPU", partial(use_ops, "cpu"), load)
    if not has_gpu:
        return [cpu, Side(EMULATOR, "Plugin (emulator)", partial(_activated, "emulator"), load_accelerated)]
    return [
        cpu,
        Side(STOCK, "Stock CuPy", _stock_cupy, load),
        Side(PLUGIN, "Plugin", partial(_activated, "gpu"), load_accelerated),
    ]


@contextmanager
def _stock_cupy() -> Iterator[None]:
    # `require_gpu` also puts PyTorch on the card, but only `use_ops` gives the earlier backend back.
    with use_ops("cpu"):
        require_gpu(gpu.current_card())
        yield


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
        raise InputError(f"cannot load the pipeline {pipeline}: {_cause_and_remedy(error)}") from error


def _cause_and_remedy(error: Exception) -> str:
    if not str(error).startswith(_UNREGISTERED_CODES):
        return describe_error(error)
    first_sentence = str(error).partition(". ")[0]
    return (
        f"{first_sentence}. If your own code registers it, name that file with --code. "
        "If a package does, such as spacy-curated-transformers, install the package."
    )


def _find_config(pipeline: str) -> Path:
    if Path(pipeline).is_file():
        raise InputError(f"{pipeline} is a file, not a pipeline. The pipeline goes before the texts.")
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
