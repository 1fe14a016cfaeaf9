"""Read the texts of a .spacy file."""

from collections.abc import Iterator

from ..errors import InputError
from .streams import ByteStream
from .text import Text

# A DocBin is saved with zlib, and no UTF-8 text starts with these bytes.
DOC_BIN_SIGNATURE = b"x\x9c"


def read_doc_bin(stream: ByteStream) -> Iterator[Text]:
    """The format keeps its strings after all of its tokens, so the file is loaded whole."""
    from spacy.tokens import DocBin
    from spacy.vocab import Vocab

    data = stream.readall()
    try:
        for number, doc in enumerate(DocBin().from_bytes(data).get_docs(Vocab()), start=1):
            yield Text(doc.text, f"{stream.name}, document {number}")
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{stream.name} is damaged, or is not a .spacy file (a saved DocBin).") from None
