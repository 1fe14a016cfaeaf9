"""How many of en_core_web_trf's annotations each precision changes, with its real weights on the CPU."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy
import spacy
from spacy.language import Language
from spacy_curated_transformers.models.output import DocTransformerOutput
from thinc.types import Ragged

from ops_plugin.cli.agreement import Annotated, collect_annotations, measure_agreement

from ..results import Row, describe_run
from .inputs import Texts
from .narrow_products import SumInFloat32
from .outputs import MOST_FLOAT32_ERROR, last_layers, layer_error
from .sides import Side

KINDS = "Tags", "Arcs", "Entities"
# The least share of each kind that must stay as it is. bfloat16 promises none.
FLOAT16_SHARES = {"Tags": 0.998, "Arcs": 0.998, "Entities": 0.995}


class Comparison:
    """Stock's heads annotate from every side's `trf_data`, since ours are too slow on the emulator."""

    def __init__(self, pipeline: str, texts: Texts, cache: Path | None) -> None:
        self._pipeline, self._texts, self._cache = pipeline, texts, cache

    @cached_property
    def _stock(self) -> Language:
        return spacy.load(self._pipeline)

    @cached_property
    def _stock_layers(self) -> list[Ragged]:
        strings = self._texts.strings
        if self._cache is None:
            return last_layers(self._stock, strings)
        key = json.dumps([strings, self._stock.meta, describe_run(on_gpu=False)["versions"]])
        path = self._cache / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
        if not path.exists():
            _save(path, last_layers(self._stock, strings))
        with numpy.load(path) as saved:
            arrays = [saved[name] for name in saved.files]
        return list(map(Ragged, arrays[::2], arrays[1::2]))

    @cached_property
    def stock_annotations(self) -> list[Annotated]:
        return self._annotate(self._stock_layers)

    def _annotate(self, layers: Sequence[Ragged]) -> list[Annotated]:
        docs = list(map(self._stock.make_doc, self._texts.strings))
        for doc, layer in zip(docs, layers, strict=True):
            doc._.trf_data = DocTransformerOutput(all_outputs=[layer], last_layer_only=True)
        return list(map(collect_annotations, self._stock.pipe(docs, disable=["transformer"])))

    def _our_layers(self, precision: str) -> list[Ragged]:
        side = Side("ours", on_gpu=False, precision=precision)
        with side.active():
            nlp = side.accelerate(spacy.load(self._pipeline))
            with SumInFloat32():
                return last_layers(nlp, self._texts.strings)

    def row(self, precision: str) -> Row:
        expected, layers = self.stock_annotations, self._our_layers(precision)
        found = measure_agreement(expected, self._annotate(layers))
        counts = {kind: [found[kind].same, found[kind].total] for kind in KINDS if kind in found}
        error = layer_error(layers, self._stock_layers)
        row = {
            "name": f"annotations/{precision}",
            "words": self._texts.n_words,
            "counts": counts,
            "error": error,
        }
        if precision == "bfloat16":
            return row
        met = all(same >= FLOAT16_SHARES[kind] * total for kind, (same, total) in counts.items())
        return row | {"met": met and (precision == "float16" or error <= MOST_FLOAT32_ERROR)}


def _save(path: Path, layers: Sequence[Ragged]) -> None:
    """A run that is killed part of the way through must not leave half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft.npz")
    numpy.savez(draft, *(array for layer in layers for array in (layer.dataXd, layer.lengths)))
    draft.replace(path)
