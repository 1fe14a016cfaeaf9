"""The morphologizer, whose classes are a part of speech together with its features."""

from collections.abc import Callable, Iterable

import numpy
import spacy.pipeline
from spacy.attrs import MORPH, POS
from spacy.morphology import Morphology
from spacy.parts_of_speech import IDS
from spacy.vocab import Vocab

from ..tokens.columns import Tokens
from ..tokens.distinct import hash_inputs, once_each
from ..training.labels import DistinctLabels
from .token_classifier import MISSING, ArgmaxClassifier, ids_of_classes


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
        labels, overwrite, add = self.labels, self.cfg["overwrite"], tokens.vocab.morphology.add
        pos_of, features_of = self.cfg["labels_pos"].get, self.cfg["labels_morph"].get
        parts_of_speech = ids_of_classes(classes, lambda number: pos_of(labels[number], 0))
        morphs = ids_of_classes(classes, lambda number: add(features_of(labels[number])))
        if self.cfg["extend"]:
            old = tokens.column(MORPH)
            both = numpy.array([old, morphs] if overwrite else [morphs, old])
            tokens.write(MORPH, _merged(tokens.vocab, both))
        else:
            tokens.write(MORPH, morphs, overwrite=overwrite)
        tokens.write(POS, parts_of_speech, overwrite=overwrite)


def _merged(vocab: Vocab, morphs: numpy.ndarray) -> numpy.ndarray:
    """Takes two analyses of each token, as (2, tokens). Where both have a feature, the second one's wins."""
    strings, add, empty = vocab.strings, vocab.morphology.add, ("", Morphology.EMPTY_MORPH)

    def merge(first_id: int, second_id: int) -> int:
        first, second = strings[first_id], strings[second_id]
        # spaCy knows an analysis by its string at once, but has to normalize a dict.
        if first in empty or second in empty:
            return add(second if first in empty else first)
        return add(Morphology.feats_to_dict(first) | Morphology.feats_to_dict(second))

    return once_each(hash_inputs(morphs), lambda places: list(map(merge, *morphs[:, places].tolist())))
