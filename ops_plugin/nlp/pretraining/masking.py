"""Masks the words of a batch as spaCy does, with the same random numbers, but visits only the masked ones."""

from collections.abc import Callable, Sequence

import numpy
from spacy.attrs import ORTH, SPACY
from spacy.ml.models import multi_task
from spacy.tokens import Doc

from ...arrays import lengths_of, offsets_of
from ...upstream.rebinding import WHILE_ACTIVE
from ...upstream.spacy_internals import replace_word
from ..tokens.docs import are_docs

# Whether each token is kept, and new docs in which the others are replaced.
Masked = tuple[numpy.ndarray, list[Doc]]
ApplyMask = Callable[..., Masked]


def _mask(docs: Sequence[Doc], random_words: object, rate: float) -> Masked:
    bounds = offsets_of(lengths_of(docs)).tolist()
    is_kept, masked_docs = numpy.random.uniform(0.0, 1.0, bounds[-1]) >= rate, []
    for doc, start, end in zip(docs, bounds, bounds[1:], strict=False):
        # `Doc` takes ids and strings in one list.
        words, spaces = doc.to_array([ORTH, SPACY]).T.tolist()
        strings = doc.vocab.strings
        for place in (~is_kept[start:end]).nonzero()[0].tolist():
            words[place] = replace_word(strings[words[place]], random_words)
        masked_docs.append(Doc(doc.vocab, words, spaces))
    return is_kept, masked_docs


def _masking_by_arrays(stock: ApplyMask) -> ApplyMask:
    def apply_mask(docs: Sequence[Doc], random_words: object, mask_prob: float = 0.15) -> Masked:
        return (_mask if are_docs(docs) else stock)(docs, random_words, mask_prob)

    return apply_mask


def rebind() -> None:
    WHILE_ACTIVE.wrap(multi_task, "_apply_mask", _masking_by_arrays)
