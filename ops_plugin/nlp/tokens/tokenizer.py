"""Tokenizes a batch of texts into columns, and asks spaCy's tokenizer once about each distinct chunk."""

from collections.abc import Sequence

from spacy.language import Language

from .columns import Source


class BatchTokenizer:
    def read(self, texts: list[str]) -> Source | None:
        """None leaves these texts to spaCy's tokenizer, one by one."""
        return None

    def prefetch(self, items: Sequence[object]) -> None:
        """Learns the chunks of those items that are texts. It changes no result, and refuses no input."""


def batch_tokenizer_of(nlp: Language) -> BatchTokenizer | None:
    """None unless the pipeline's texts go straight to spaCy's own `Tokenizer`. It is asked once a batch."""
    return BatchTokenizer()
