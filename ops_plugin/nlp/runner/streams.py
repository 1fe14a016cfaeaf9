"""Takes a stream of docs or texts through a pipeline, in the batches that spaCy would make."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ...upstream.spacy_internals import pipe_through
from ..component import ErrorHandler, Stage, is_doc_by_doc
from ..tokens.columns import Tokens
from .ahead import over_list, with_rules
from .inputs import Inputs
from .run import run

# Reads up to so many more items of one stream. At its end it gives None.
Reader = Callable[[int], Tokens | None]


class Member(NamedTuple):
    """A component of a pipeline, with the arguments for its `pipe`."""

    name: str
    component: Any
    options: dict[str, Any]

    @property
    def is_stage(self) -> bool:
        """What is unusual here, such as a batch size that varies, is left to the component's own `pipe`."""
        is_usual = self.options.keys() == {"batch_size"} and is_batch_size(self.options["batch_size"])
        return is_usual and has_our_pipe(self.component)

    @property
    def is_model(self) -> bool:
        return self.is_stage and not is_doc_by_doc(self.component)


def is_batch_size(size: object) -> bool:
    return isinstance(size, int) and size > 0


def has_own(component: object, method: str) -> bool:
    """Whether the user has put a function on this very object."""
    return method in getattr(component, "__dict__", ())


def has_our_pipe(component: object) -> bool:
    return isinstance(component, Stage) and not has_own(component, "pipe")


def stream(members: Sequence[Member], inputs: Inputs, error_handler: ErrorHandler) -> Iterable[Doc]:
    docs: Iterable[Doc] | None = None
    while members:
        stages, batch_size = _next_run(members, is_first=docs is None)
        if stages:
            docs = in_batches(stages, inputs.read if docs is None else reader_of(docs), batch_size)
        elif docs is None and members[0].is_stage and (listed := inputs.listed_docs()):
            stages = [member.component for member in takewhile(attrgetter("is_stage"), members)]
            docs = over_list(stages, listed, members[0].options["batch_size"])
        else:
            name, component, options = members[0]
            given = inputs.docs() if docs is None else docs
            docs = pipe_through(given, component, name, error_handler, options)
        members = members[len(stages) or 1 :]
    return inputs.docs() if docs is None else docs


def _next_run(members: Sequence[Member], is_first: bool) -> tuple[list[Stage], int]:
    """The stages that can share batches, and the size of those. It takes a model to have any.

    Only a model makes spaCy read ahead. And rules right behind a component of the user's take each doc as it
    comes, since that component may change them between two docs.
    """
    stages, batch_size = [], 0
    for member in members if is_first or members[0].is_model else ():
        size = member.options["batch_size"] if member.is_model else batch_size
        if not member.is_stage or batch_size not in (0, size):
            break
        stages.append(member.component)
        batch_size = size
    return stages if batch_size else [], batch_size


def through_all(stages: Sequence[Stage], inputs: Inputs, batch_size: int) -> Tokens:
    """One batch for a caller who wants columns. No code of the caller's runs meanwhile, so rules join in."""
    tokens = inputs.read(batch_size) or Tokens.of([])
    while stages:
        n_finished, unfinished = run(stages, tokens, batch_size)
        if unfinished:
            tokens = unfinished.take_batch(tokens, batch_size)
        stages = stages[n_finished + 1 :]
    return tokens


def reader_of(docs: Iterable[Doc]) -> Reader:
    return partial(_read_docs, iter(docs))


def _read_docs(docs: Iterator[Doc], n_docs: int) -> Tokens | None:
    batch = list(islice(docs, n_docs))
    return Tokens.of(batch) if batch else None


def in_batches(stages: Sequence[Stage], read: Reader, batch_size: int) -> Iterator[Doc]:
    n_batched = max((i + 1 for i, stage in enumerate(stages) if not is_doc_by_doc(stage)), default=0)
    while (tokens := read(batch_size if n_batched else 1)) is not None:
        n_done = 0
        while n_done < n_batched:
            n_finished, unfinished = run(stages[n_done:n_batched], tokens, batch_size)
            n_done += n_finished
            if unfinished:
                n_given, tokens, n_done = len(tokens), unfinished.take_batch(tokens, batch_size), n_done + 1
                if len(tokens) < n_given and n_done < n_batched:
                    # A handler has dropped docs, so from here on the later stages have batches of their own.
                    docs_from_here = chain(tokens.docs(), in_batches(stages[:n_done], read, batch_size))
                    yield from in_batches(stages[n_done:], reader_of(docs_from_here), batch_size)
                    return
        yield from with_rules(stages[n_batched:], tokens, tokens.docs())
