"""The morphologizer, whose classes are a part of speech together with its features."""

from collections.abc import Callable
from typing import Any

import numpy
import spacy.pipeline
from spacy.attrs import MORPH, POS
from spacy.morphology import Morphology

from ..tokens.columns import fill_columns, vocabularies_of, write_columns
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier, are_choices_of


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

    def set_annotations(self, docs: Any, batch_tag_ids: Any) -> None:
        if self.cfg["extend"] or not are_choices_of(batch_tag_ids, docs):
            return super().set_annotations(docs, batch_tag_ids)
        choices, labels = numpy.concatenate(batch_tag_ids), self.labels
        meanings = numpy.zeros((len(labels), 2), "uint64")
        chosen = numpy.unique(choices).tolist()
        # `from_array` looks each analysis up in the doc's own vocabulary.
        for vocab in vocabularies_of(docs):
            for i in chosen:
                morph = vocab.morphology.add(self.cfg["labels_morph"].get(labels[i], 0))
                meanings[i] = self.cfg["labels_pos"].get(labels[i], 0), morph
        (write_columns if self.cfg["overwrite"] else fill_columns)(docs, [POS, MORPH], meanings[choices])
