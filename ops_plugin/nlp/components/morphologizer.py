"""The morphologizer, whose classes are a part of speech together with its features."""

from collections.abc import Callable, Iterable

import numpy
import spacy.pipeline
from spacy.attrs import MORPH, POS
from spacy.morphology import Morphology
from spacy.parts_of_speech import IDS

from ...arrays import split_on_host
from ..tokens.columns import Tokens
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier


class Morphologizer(DistinctLabels, ArgmaxClassifier, spacy.pipeline.Morphologizer):
    _writes = _gold_attributes = _label_attributes = (POS, MORPH)

    def _label_of(self, pos: str, morph: str) -> str:
        features = Morphology.feats_to_dict(morph) | ({self.POS_FEAT: pos} if pos else {})
        return self.vocab.strings[self.vocab.morphology.add(features)]

    def _labels_from(self, values: Iterable[tuple[str, ...]]) -> dict[str, object]:
        morphs, parts_of_speech = self.cfg["labels_morph"], self.cfg["labels_pos"]
        for pos, morph in filter(any, values):
            if (label := self._label_of(pos, morph)) not in morphs:
                morphs[label] = "" if morph == Morphology.EMPTY_MORPH else morph
                parts_of_speech[label] = IDS[pos]
        return {"morph": morphs, "pos": parts_of_speech}

    def _smoothing(self) -> float:
        return self.cfg["label_smoothing"]

    def _truth_finder(self) -> Callable[..., int]:
        numbers, strings = {label: i for i, label in enumerate(self.labels)}, self.vocab.strings

        def find(pos: int, morph: int) -> int:
            return (
                numbers.get(self._label_of(strings[pos], strings[morph]), MISSING)
                if pos or morph
                else MISSING
            )

        return find

    def _write_classes(self, tokens: Tokens, classes: numpy.ndarray) -> None:
        cfg, labels = self.cfg, self.labels
        if cfg["extend"]:
            return self._set_on_docs(tokens, split_on_host(classes, tokens.lengths))
        parts_of_speech, morphs = numpy.zeros((2, len(labels)), "uint64")
        for i in numpy.flatnonzero(numpy.bincount(classes)).tolist():
            parts_of_speech[i] = cfg["labels_pos"].get(labels[i], 0)
            morphs[i] = tokens.vocab.morphology.add(cfg["labels_morph"].get(labels[i], 0))
        tokens.write(POS, parts_of_speech[classes], overwrite=cfg["overwrite"])
        tokens.write(MORPH, morphs[classes], overwrite=cfg["overwrite"])
