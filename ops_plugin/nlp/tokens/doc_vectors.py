"""What `doc.vector` gives for each text of a batch, with device work that does not grow with the texts."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy
from spacy.attrs import ORTH
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from spacy.vocab import Vocab
from thinc.backends import get_array_ops

from ...arrays import count_true, lengths_of
from ...ops.support.checks import F32, I32, I64
from ...upstream.spacy_internals import has_own_vector
from ..host_ops import HOST_OPS
from .columns import Tokens

UNKNOWN_ROW = -1


def rows_of_keys(vectors: Vectors, keys: list[int]) -> numpy.ndarray:
    """Each key's row in the table of vectors, or UNKNOWN_ROW."""
    return numpy.fromiter(map(vectors.key2row.get, keys, repeat(UNKNOWN_ROW)), I64, len(keys))


def doc_vectors(tokens: Tokens) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The vectors end to end, and the width of each. Without static vectors, an empty text's has no width."""
    if tokens.n_tokens and (found := _in_bulk(tokens)):
        means, has_mean = found
        return means[has_mean].ravel(), means.shape[1] * has_mean
    vectors = [HOST_OPS.asarray(doc.vector, dtype=F32) for doc in tokens.docs()]
    return numpy.concatenate(vectors), lengths_of(vectors)


def _in_bulk(tokens: Tokens) -> tuple[numpy.ndarray, numpy.ndarray] | None:
    """A row for each text, and whether it counts. None leaves the batch to spaCy."""
    vectors = tokens.vocab.vectors
    if len(tokens.vocabs) > 1 or type(vectors) is not Vectors:
        return None
    if tokens.has_docs and not all(map(_is_plain, tokens.docs())):
        return None
    if vectors.size:
        return _means_of_words(tokens), numpy.ones(len(tokens), bool)
    if vectors.shape[1]:
        # A table with a width and no rows gives that width to some docs' vectors, and not to others'.
        return None
    if tokens.has_docs:
        return _means_of_tensors(tokens.docs())
    if tokens.vectors is None:
        return None
    return _means(tokens.vectors.rows, tokens.lengths, tokens.lengths), tokens.lengths > 0


def _is_plain(doc: Doc) -> bool:
    has_hook = "vector" in doc.user_hooks or "vector" in doc.user_token_hooks
    return type(doc) is Doc and not has_hook and not has_own_vector(doc)


def _means(rows: Any, counts: numpy.ndarray, divisors: numpy.ndarray) -> numpy.ndarray:
    """Sums each run of rows where they are, and divides the sums on the host."""
    ops: Any = get_array_ops(rows)
    sums = HOST_OPS.asarray(ops.reduce_sum(rows, ops.asarray(counts.astype(I32))))
    return sums / numpy.maximum(divisors, 1).astype(F32)[:, None]


def _means_of_tensors(docs: Sequence[Doc]) -> tuple[numpy.ndarray, numpy.ndarray] | None:
    counts = numpy.array([len(doc.tensor) if len(doc) and doc.tensor.size else 0 for doc in docs], I64)
    tensors: list[Any] = [doc.tensor for doc, count in zip(docs, counts.tolist(), strict=True) if count]
    kinds = {(type(each), each.dtype, each.shape[1:]) for each in tensors}
    if len(kinds) != 1 or tensors[0].dtype != F32 or tensors[0].ndim != 2:
        return None
    return _means(get_array_ops(tensors[0]).flatten(tensors), counts, counts), counts > 0


def _means_of_words(tokens: Tokens) -> numpy.ndarray:
    """A word with no vector counts as zeros."""
    vocab, vectors = tokens.vocab, tokens.vocab.vectors
    words, word_of_token = numpy.unique(tokens.column(vectors.attr), return_inverse=True)
    # spaCy takes a token's key for a word, and looks up that word's key.
    keys = _keys_of(vocab, words.tolist())
    if vectors.mode == Mode.default:
        table, rows = vectors.data, rows_of_keys(vectors, keys)
        rows[[key not in vectors.key2row for key in _keys_of(vocab, keys)]] = UNKNOWN_ROW
    else:
        table, rows = vectors.get_batch(keys), numpy.arange(len(keys))
    rows = rows[word_of_token]
    is_known = rows != UNKNOWN_ROW
    if not is_known.any():
        return numpy.zeros((len(tokens), table.shape[1]), F32)
    counts = count_true(is_known, tokens.offsets)
    ops: Any = get_array_ops(table)
    return _means(ops.asarray(table[ops.asarray(rows[is_known])], dtype=F32), counts, tokens.lengths)


def _keys_of(vocab: Vocab, words: list[int]) -> list[int]:
    attribute = vocab.vectors.attr
    return words if attribute == ORTH else Doc(vocab, words).to_array(attribute).tolist()  # type: ignore[arg-type]
