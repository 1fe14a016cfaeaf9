"""A batch of examples, with the docs of each side as `Tokens`."""

from collections.abc import Iterable
from functools import cached_property

from spacy.training import Example

from ...upstream.spacy_internals import has_own_alignment
from .columns import Tokens


def is_plain(example: Example) -> bool:
    """Whether it is aligned as spaCy aligns its docs. An alignment that it has may be the user's own."""
    return type(example) is Example and not has_own_alignment(example)


class ExampleBatch(list[Example]):
    """Each column is read once, so only components that leave the docs alone may share a batch."""

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "ExampleBatch":
        return examples if isinstance(examples, cls) else cls(examples)

    @cached_property
    def predicted(self) -> Tokens:
        return Tokens.of([example.predicted for example in self], ())

    @cached_property
    def reference(self) -> Tokens:
        return Tokens.of([example.reference for example in self], ())
