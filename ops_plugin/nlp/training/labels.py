"""Lets the tagger and the morphologizer find their labels without looking at each token."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, cast

import numpy
from spacy.attrs import ORTH
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.types import Ints2d

from .corpus import read_gold

GetExamples = Callable[[], Iterable[Example]]
# spaCy's `initialize` asks for the examples to check their types, then for labels, then for a sample.
_LABEL_PASS = 1


class DistinctLabels:
    """Comes before spaCy's class, whose own loop then sees only the first token with each gold value."""

    __slots__ = ()
    # The attributes that make up a label.
    _label_attributes: Sequence[int]

    # spaCy checks a config's settings against these annotations, and its own method takes any labels.
    def initialize(
        self, get_examples: GetExamples, *, nlp: Language | None = None, labels: Any = None
    ) -> None:
        if labels is None and callable(get_examples):
            get_examples = _shortening_label_pass(get_examples, self._label_attributes)
        super().initialize(get_examples, nlp=nlp, labels=labels)  # type: ignore[misc]


def _shortening_label_pass(get_examples: GetExamples, attributes: Sequence[int]) -> GetExamples:
    passes = count()
    return lambda: _new_values(get_examples(), attributes) if next(passes) == _LABEL_PASS else get_examples()


def _new_values(examples: Iterable[Example], attributes: Sequence[int]) -> Iterator[Example]:
    """Examples with one token for each distinct value of the attributes, in the order in which they come."""
    seen: defaultdict[Vocab, set[tuple[int, ...]]] = defaultdict(set)
    for vocab, columns in read_gold(examples, [ORTH, *attributes]):
        words, *values = columns.T.tolist()
        new = [value for value in dict.fromkeys(zip(*values, strict=True)) if value not in seen[vocab]]
        if new:
            seen[vocab].update(new)
            # Any words will do that the vocabulary already has.
            doc = Doc(vocab, words[: len(new)])
            doc.from_array(list(attributes), cast(Ints2d, numpy.array(new, "uint64")))
            yield Example(doc, doc)
