"""Lets the tagger and the morphologizer find their labels without looking at each token."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from spacy.language import Language
from spacy.training import Example, validate_get_examples

from .corpus import read_gold

GetExamples = Callable[[], Iterable[Example]]
# spaCy infers a model's shapes from this many examples.
_SAMPLE_SIZE = 10


class DistinctLabels:
    """Comes before spaCy's class, which then gets the labels and only a sample of the examples."""

    __slots__ = ()
    # The attributes that make up a label.
    _label_attributes: Sequence[int]

    def _labels_from(self, values: Iterable[tuple[str, ...]]) -> object:
        """The `labels` for spaCy's `initialize`, from the attributes' distinct values as they came."""
        raise NotImplementedError

    # spaCy checks a config's settings against these annotations, and its own method takes any labels.
    def initialize(
        self, get_examples: GetExamples, *, nlp: Language | None = None, labels: Any = None
    ) -> None:
        if labels is None:
            # These are spaCy's three passes in spaCy's order, since each may shuffle or augment.
            validate_get_examples(get_examples, f"{type(self).__name__}.initialize")
            labels = self._labels_from(_distinct_values(get_examples(), self._label_attributes))
            get_examples = list(islice(get_examples(), _SAMPLE_SIZE)).copy
        super().initialize(get_examples, nlp=nlp, labels=labels)  # type: ignore[misc]


def _distinct_values(examples: Iterable[Example], attributes: Sequence[int]) -> Iterable[tuple[str, ...]]:
    found: dict[tuple[int, ...], tuple[str, ...]] = {}
    for vocab, columns in read_gold(examples, attributes):
        for keys in zip(*columns.T.tolist(), strict=True):
            if keys not in found:
                found[keys] = tuple(vocab.strings[key] for key in keys)
    return found.values()
