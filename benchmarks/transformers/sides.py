"""The sides that are compared: the plugin, stock, and stock with its own `mixed_precision`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import spacy
from spacy.language import Language
from spacy_curated_transformers.pipeline import transformer as curated_component

import ops_plugin

SIDES = "ours", "stock", "mixed"
_OWN_CODE_WARNING = ".*(slower code.*transformer|transformer.*slower code)"


@dataclass(frozen=True)
class Side:
    """Without a GPU, the plugin runs on the emulator, and the other two are both stock on the CPU."""

    name: str
    on_gpu: bool
    precision: str = "float32"

    @property
    def has_mixed_precision(self) -> bool:
        return self.name == "mixed" and self.on_gpu

    @contextmanager
    def active(self) -> Iterator[None]:
        if self.name == "ours":
            ops_plugin.activate("gpu" if self.on_gpu else "emulator")
            try:
                with warnings.catch_warnings():
                    # A transformer that ran stock's code would be measured as if it were ours.
                    warnings.filterwarnings("error", _OWN_CODE_WARNING, RuntimeWarning)
                    yield
            finally:
                ops_plugin.deactivate()
            return
        if self.on_gpu:
            spacy.require_gpu()
        # Stock calls `float` on its loss, an array of one element, which NumPy 2.4 and CuPy 14 refuse.
        with mock.patch.object(curated_component, "float", lambda loss: loss.item(), create=True):
            yield

    def accelerate(self, nlp: Language) -> Language:
        return ops_plugin.accelerate(nlp, precision=self.precision) if self.name == "ours" else nlp
