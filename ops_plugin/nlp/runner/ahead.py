"""Works out ahead, for a whole batch, the rules that spaCy would apply to each doc as it goes out.

The caller's loop runs between two docs, and may change the rules, the words or a doc that is yet to come. So
a doc gets a stage's results only if the rules, and all that the stage read of the doc, are still the same.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice
from typing import cast

from spacy.attrs import ORTH
from spacy.pipeline import Pipe
from spacy.tokens import Doc

from ...fusion.in_use import InUse
from ..component import Stage
from ..tokens.columns import Attribute, Tokens
from ..tokens.docs import Columns
from .run import pipe_one, run


class _NotedSource:
    """Another batch's columns, with a note of those that were read."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self.lengths, self.vocabs = tokens, tokens.lengths, tokens.vocabs
        self.attributes: list[Attribute] = []

    def read(self, attributes: Sequence[Attribute]) -> Columns:
        self.attributes += attributes
        return dict(zip(attributes, self._tokens.columns(attributes), strict=True))

    def text(self, place: int) -> str:
        return self._tokens.text(place)

    def docs(self) -> Sequence[Doc]:
        raise RuntimeError("a stage that works doc by doc gets its docs through what `_run` returns")


class _Results:
    """What one stage has worked out. `tokens` has them, for the next stage."""

    def __init__(self, stage: Stage, before: Tokens) -> None:
        source, self.stage = _NotedSource(before), stage
        self.tokens = Tokens(source)
        self._version = stage._version()
        self.unfinished = run([stage], self.tokens, len(before))[1]
        self._write, self._attributes = self.tokens.take_writer(), list({ORTH, *source.attributes})
        self._as_read = before.rows(self._attributes)
        # The strings that the stage made in a memory zone die with the zone, and so does this one.
        self._zone_marker = uuid.uuid4().hex if before.vocab.in_memory_zone else None  # type: ignore[attr-defined]
        if self._zone_marker:
            before.vocab.strings.add(self._zone_marker)

    @property
    def is_declined(self) -> bool:
        return self.unfinished is not None and not (self.unfinished.finish or self.unfinished.failure)

    def _still_hold(self, place: int, doc: Doc) -> bool:
        tokens, stage = self.tokens, self.stage
        if not isinstance(doc, Doc) or place >= len(tokens) or doc.vocab is not tokens.vocab:
            return False
        if not isinstance(stage, Stage) or stage._version() != self._version:
            return False
        if self._zone_marker and self._zone_marker not in doc.vocab.strings:
            return False
        as_read = self._as_read[tokens.bounds[place] : tokens.bounds[place + 1]]
        return doc.to_array(self._attributes).tobytes() == as_read.tobytes()

    def finish(self, place: int, doc: Doc) -> Doc | None:
        with InUse(self.stage):
            if not self._still_hold(place, doc):
                return self.stage(doc)  # type: ignore[operator]
        self._write(place, doc)
        return self.unfinished.call_at(place, doc) if self.unfinished else doc


def with_rules(stages: Sequence[Stage], tokens: Tokens, docs: Iterable[Doc]) -> Iterable[Doc]:
    """`docs` are expected to be those of `tokens`, and are read one at a time."""
    for stage in stages:
        with InUse(stage):
            if _may_gain(stage, tokens) and not (results := _Results(stage, tokens)).is_declined:
                docs, tokens = _finished(results, docs), results.tokens
            else:
                docs = one_at_a_time(stage, docs)
    return docs


def over_list(stages: Sequence[Stage], given: Sequence[Doc], batch_size: int) -> Iterator[Doc]:
    """The list is read through an iterator as well, since the caller's loop may change it."""
    docs = iter(given)
    for start, first in zip(count(0, batch_size), docs):
        batch = Tokens.of(given[start : start + batch_size], ())
        yield from with_rules(stages, batch, chain([first], islice(docs, batch_size - 1)))


def _may_gain(stage: Stage, tokens: Tokens) -> bool:
    is_batch = len(tokens) > 1 and tokens.n_tokens > 0
    return is_batch and isinstance(stage, Stage) and stage._pays_on_docs(tokens.n_tokens, len(tokens))


def _finished(results: _Results, docs: Iterable[Doc]) -> Iterator[Doc]:
    given: list[Doc] = []
    for place, doc in enumerate(docs):
        for result in pipe_one(results.stage, results.finish, place, doc):
            given.append(result)
            yield result
    if results.unfinished:
        results.unfinished.warn_unless_repeated(len(results.tokens), given)


def one_at_a_time(stage: Stage, docs: Iterable[Doc]) -> Iterator[Doc]:
    return Pipe.pipe(cast(Pipe, stage), docs)
