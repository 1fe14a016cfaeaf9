"""A run is stages that follow each other. They share one `Tokens`, and no doc is written in between."""

import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ...fusion.in_use import InUse
from ..component import Finish, Stage, is_doc_by_doc
from ..tokens.columns import Tokens
from .overlap import Replays

# The classes of stage and error that have had their warning.
_WARNED: set[tuple[type, type]] = set()


class Unfinished(NamedTuple):
    """A stage that has left its work, or the rest of it, to be done on docs."""

    stage: Any
    # The stage as spaCy's class.
    stock: Any
    finish: Finish | None = None
    failure: Exception | None = None
    # Reports the failure, if that stands and spaCy's class is not to try.
    report: Callable[[Sequence[Doc], Exception, bool], None] | None = None

    def call(self, doc: Doc) -> Doc | None:
        """What the component's `__call__` gives."""
        if self.report and self.failure:
            return self.report([doc], self.failure, True)  # type: ignore[func-returns-value]
        result = self.call_at(0, doc)
        self.warn_unless_repeated(1, [result])
        return result

    def take_batch(self, tokens: Tokens, batch_size: int) -> Tokens:
        """The batch for the next stage, once this one has worked on the docs."""
        given = tokens.docs()
        docs = self._pipe(given, batch_size)
        changed = self.stage._changed_on_docs() if self.finish and isinstance(self.stage, Stage) else ()
        if not changed or list(map(id, docs)) != list(map(id, given)):
            return Tokens.of(docs)
        tokens.forget(changed)
        return tokens

    def _pipe(self, docs: Sequence[Doc], batch_size: int) -> list[Doc]:
        """What the component's `pipe` gives for one batch."""
        if is_doc_by_doc(self.stage):
            results = [
                result
                for place, doc in enumerate(docs)
                for result in pipe_one(self.stage, self.call_at, place, doc)
            ]
        elif self.report and self.failure:
            self.report(list(docs), self.failure, False)
            return []
        else:
            with InUse(self.stage):
                results = list(self.stock.pipe(docs, batch_size=batch_size))
        self.warn_unless_repeated(len(docs), results)
        return results

    def call_at(self, place: int, doc: Doc) -> Doc | None:
        with InUse(self.stage):
            return self.finish(place, doc) if self.finish else self.stock.__call__(doc)

    def warn_unless_repeated(self, n_docs: int, results: Sequence[object]) -> None:
        """If spaCy has annotated every doc of a batch on which the stage failed, the fault is ours."""
        kind = type(self.stage), type(self.failure)
        if self.failure and kind not in _WARNED and sum(isinstance(doc, Doc) for doc in results) == n_docs:
            message = (
                f"a fast component failed where spaCy's own did not, so spaCy's {self.stage.name} took the "
                f"batch. Please report this.\n{''.join(traceback.format_exception(self.failure))}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            _WARNED.add(kind)


def pipe_one(component: Stage, finish: Finish, place: int, doc: Doc) -> Iterator[Any]:
    """One turn of spaCy's `Pipe.pipe`, which gives nothing for a doc whose error is ignored."""
    try:
        result = finish(place, doc)
    except Exception as error:
        component.get_error_handler()(component.name, component, [doc], error)
    else:
        yield result


def run(stages: Sequence[Stage], tokens: Tokens, batch_size: int) -> tuple[int, Unfinished | None]:
    """How many stages have finished on the columns, and what the next one has left, if there is one."""
    with InUse(stages[0]), closing(Replays(stages, tokens)) as replays:
        for place, stage in enumerate(stages):
            if not isinstance(stage, Stage):
                # `restore` has given the component its own class back since the stream was opened.
                return place, Unfinished(stage, stage)
            if not tokens.n_tokens or len(tokens.vocabs) > 1:
                return place, Unfinished(stage, stage._stock)
            try:
                if write := replays.writer_of(place):
                    write()
                elif not stage._takes(tokens):
                    return place, Unfinished(stage, stage._stock)
                elif finish := stage._run_before(tokens, batch_size, partial(replays.launch_at, place + 1)):
                    return place, Unfinished(stage, stage._stock, finish)
            except Exception as error:
                report = None if is_doc_by_doc(stage) or stage._may_retry(error) else stage._report
                return place, Unfinished(stage, stage._stock, None, error, report)
    return len(stages), None


def call_alone(stage: Stage, doc: Doc) -> Doc | None:
    tokens = Tokens.of([doc], ()) if is_doc_by_doc(stage) else Tokens.of([doc])
    unfinished = run([stage], tokens, 1)[1]
    tokens.docs()
    return unfinished.call(doc) if unfinished else doc
