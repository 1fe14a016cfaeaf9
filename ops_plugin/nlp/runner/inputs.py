"""Turns what `nlp.pipe` is given into `Tokens` or docs, and reads no further into it than spaCy would."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, cast

from spacy.language import Language
from spacy.tokens import Doc

from ...upstream.spacy_internals import ensure_doc, set_context
from ..tokens.columns import Tokens
from ..tokens.docs import are_docs
from ..tokens.tokenizer import prefetch, tokenize, tokenizer_obstacle


class Inputs:
    """Texts, docs or bytes. With `as_tuples`, each comes with a context, which travels on its doc.

    `following` is the batch that the caller will bring next, on which the tokenizer can start early.
    """

    def __init__(
        self, nlp: Language, items: Iterable[Any], as_tuples: bool = False, following: Sequence[object] = ()
    ) -> None:
        self._nlp, self._items, self._as_tuples, self._following = nlp, items, as_tuples, following
        self._remaining, self._n_read = (item for item in items), 0

    def listed_docs(self) -> Sequence[Doc] | None:
        """The input itself, if it is a list or a tuple of docs, on which rules can work ahead."""
        return cast(Sequence[Doc], self._items) if not self._as_tuples and are_docs(self._items) else None

    def docs(self) -> Iterator[Doc]:
        for item in self._remaining:
            text, context = item if self._as_tuples else (item, None)
            doc = ensure_doc(self._nlp, text)
            if self._as_tuples:
                set_context(doc, context)
            yield doc

    def _take(self, n_items: int) -> tuple[list[Any], list[object]]:
        """Whatever is not a plain text goes to spaCy at once, so that its error comes as early as there."""
        nlp, batch, contexts = self._nlp, list[Any](), list[object]()
        try:
            for item in islice(self._remaining, n_items):
                if self._as_tuples:
                    item, context = item
                    contexts.append(context)
                is_plain = type(item) is str and len(item) <= nlp.max_length
                batch.append(item if is_plain else ensure_doc(nlp, item))
        except Exception:
            # spaCy would have stopped at an earlier text that it cannot tokenize.
            for item in batch:
                ensure_doc(nlp, item)
            raise
        return batch, contexts

    def read(self, n_items: int) -> Tokens | None:
        nlp = self._nlp
        if tokenizer_obstacle(nlp):
            docs = list(islice(self.docs(), n_items))
            return Tokens.of(docs) if docs else None
        batch, contexts = self._take(n_items)
        if not batch:
            return None
        source = tokenize(nlp, batch) if set(map(type, batch)) == {str} else None
        tokens = Tokens(source) if source else Tokens.of([ensure_doc(nlp, item) for item in batch])
        if self._as_tuples:
            tokens.defer(lambda place, doc: set_context(doc, contexts[place]))
        self._n_read += len(batch)
        if isinstance(self._items, list | tuple) and not self._as_tuples:
            next_batch = self._items[self._n_read : self._n_read + n_items] or self._following
            tokens.prefetch = partial(prefetch, nlp, next_batch)
        return tokens
