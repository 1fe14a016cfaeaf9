"""One `.spacy` file, unpacked into arrays from which any number of fresh docs can be made."""

import sys
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import cast

import numpy
import srsly
from spacy.attrs import NORM, ORTH, SPACY
from spacy.tokens import Doc, DocBin, Span
from spacy.vocab import Vocab
from thinc.types import Ints2d

# Roughly what Python's objects take for each doc, besides the contents that are counted.
_BYTES_PER_DOC = 1000


class DocFile:
    """It holds no lexemes and nothing that a doc shares, so neither memory zones nor users can spoil it."""

    def __init__(self, stored: DocBin) -> None:
        self._bin = stored
        self.lengths = list(map(len, self._bin.tokens))

    def pack(self, number: int, spans: Iterable[Span]) -> "DocFile":
        """Stores spans of that doc as docs of their own, which need no strings but this file's."""
        packed, norms = DocBin(), self.read_columns(number, [NORM])
        # `DocBin.add` would look up each token's strings, which older files do not all have.
        for span in spans:
            doc = span.as_doc()
            rows = doc.to_array(packed.attrs)
            # A token with no norm of its own has its lexeme's, which may yet change.
            rows[:, packed.attrs.index(NORM)] = norms[span.start : span.end, 0]
            packed.tokens.append(rows)
            packed.spaces.append(doc.to_array(SPACY).astype(bool))
            packed.cats.append(doc.cats)
            packed.span_groups.append(b"")
            packed.flags.append({})
        return DocFile(packed)

    def count_bytes(self) -> int:
        stored = self._bin
        arrays = sum(array.nbytes for array in (*stored.tokens, *stored.spaces))
        labels = [label for cats in stored.cats for label in cats or ()]
        objects = (*stored.strings, *stored.span_groups, *stored.user_data, *stored.cats, *labels)
        return arrays + sum(map(sys.getsizeof, objects)) + _BYTES_PER_DOC * len(self.lengths)

    def add_strings(self, vocab: Vocab) -> None:
        """This must come before docs are made. As in spaCy, labels get lexemes too."""
        for string in self._bin.strings:
            vocab[string]

    def read_columns(self, number: int, attributes: Sequence[int]) -> numpy.ndarray:
        """What `to_array` would give for that doc, (tokens, attributes). An absent attribute is zero."""
        stored, rows = self._bin.attrs, self._bin.tokens[number]
        columns = numpy.zeros((len(rows), len(attributes)), "uint64")
        for place, attribute in enumerate(attributes):
            if attribute in stored:
                columns[:, place] = rows[:, stored.index(attribute)]
        return columns

    def make_doc(self, number: int, vocab: Vocab) -> Doc:
        doc = Doc.__new__(Doc)
        self.fill(doc, number, vocab)
        return doc

    def fill(self, doc: Doc, number: int, vocab: Vocab) -> None:
        """Initializes a doc that has only been allocated."""
        stored, rows = self._bin, self._bin.tokens[number]
        # `Doc` goes through lists ten times as fast as through arrays.
        words = rows[:, stored.attrs.index(ORTH)].tolist()
        has_spaces = not stored.flags[number].get("has_unknown_spaces")
        Doc.__init__(doc, vocab, words, stored.spaces[number].ravel().tolist() if has_spaces else None)
        doc.from_array(stored.attrs, cast(Ints2d, rows))
        doc.cats = deepcopy(stored.cats[number])
        doc.spans.from_bytes(stored.span_groups[number])
        if number < len(stored.user_data) and (user_data := stored.user_data[number]) is not None:
            doc.user_data.update(srsly.msgpack_loads(user_data, use_list=False))
