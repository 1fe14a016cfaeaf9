"""The morphologizer, whose classes are a part of speech together with its features."""

from collections.abc import Callable

import numpy
import spacy.pipeline
from spacy.attrs import MORPH, POS
from spacy.morphology import Morphology

from ...arrays import split_on_host
from ..tokens.columns import Tokens
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier


class Morphologizer(DistinctLabels, ArgmaxClassifier, spacy.pipeline.Morphologizer):
    _writes = _gold_attributes = _label_attributes = (POS, MORPH)

    def _smoothing(self) -> float:
        return self.cfg["label_smoothing"]

    def _truth_finder(self) -> Callable[..., int]:
        numbers, strings = {label: i for i, label in enumerate(self.labels)}, self.vocab.strings

        def find(pos: int, morph: int) -> int:
            if not pos and not morph:
                return MISSING
            features = Morphology.feats_to_dict(strings[morph])
            if pos:
                features[self.POS_FEAT] = strings[pos]
            return numbers.get(strings[self.vocab.morphology.add(features)], MISSING)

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
