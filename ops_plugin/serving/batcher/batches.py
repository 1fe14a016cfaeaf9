"""Runs a batch of requests, so that each gets the doc or the error that `nlp(text)` would give it."""

import warnings
import weakref
from collections.abc import Collection, Sequence
from itertools import groupby, takewhile

from spacy.language import Language
from spacy.tokens import Doc

from ...nlp.independence import why_docs_may_mix
from ...nlp.runner.inputs import Inputs
from ...nlp.runner.streams import through_all
from ...nlp.table_plan import runs_on_columns
from ...nlp.tokens.docs import are_docs
from ...nlp.tokens.tokenizer import expect_many_texts, tokenizer_obstacle
from .escapes import check_outlives_zone, detached_from_docs
from .guarding import guard, outside_zones, unguard
from .own_vectors import copy_vectors
from .requests import Request
from .tokenizing_cost import check_tokenizing_cost
from .turns import all_but, doc_made_in_turns, has_own_call, turn_of


class BatchRunner:
    def __init__(self, nlp: Language, memory_zone: bool, independent: Collection[str]) -> None:
        self.nlp, self._independent = nlp, independent
        self._components: Sequence[tuple[str, object]] = []
        self._kept_apart: dict[str, str] = {}
        # What a subclass adds to `nlp(text)` would be missing from `nlp.pipe`.
        self._merges = not has_own_call(nlp)
        if self._merges:
            self._review_components()
        else:
            message = f"the batcher merges no requests, since {type(nlp).__name__} has its own __call__"
            warnings.warn(f"{message}. Move that work into a component", RuntimeWarning, stacklevel=3)
        self._vocab, self._has_used_columns = nlp.vocab, False
        self._zone = guard(self._vocab) if memory_zone else None

    def close(self) -> None:
        if self._zone:
            unguard(self._vocab)

    def check(self, text: str) -> None:
        """Refuses a text that is too slow to tokenize. It runs in the caller's thread."""
        check_tokenizing_cost(self.nlp, text)

    def _review_components(self) -> None:
        """Components can be added, or enabled, while the batcher is open."""
        components = list(self.nlp.pipeline)
        if components == self._components:
            return
        reasons = {name: why_docs_may_mix(each) for name, each in components if name not in self._independent}
        before, self._kept_apart = self._kept_apart, {name: why for name, why in reasons.items() if why}
        self._components = components
        if news := [f"{name}, since {why}" for name, why in self._kept_apart.items() if name not in before]:
            warnings.warn(
                f"the batcher gives these components one doc at a time: {'; '.join(news)}. "
                "If one never lets a doc affect another, name it in Batcher(nlp, independent=[...])",
                RuntimeWarning,
                stacklevel=4,
            )

    def run(self, requests: list[Request], is_long: bool) -> None:
        """Gives each request a result or an error, and raises nothing."""
        try:
            with self._zone.visit(self.nlp, is_long) if self._zone else outside_zones(self.nlp):
                if is_long:
                    for request in requests:
                        self._finish(request, None, is_long=True)
                else:
                    with turn_of(self.nlp):
                        self._run_in_halves(requests)
                for request in requests if self._zone else ():
                    if request.error is not None:
                        request.error = detached_from_docs(request.error)
        except BaseException as error:
            for request in requests:
                request.result, request.error = None, error

    def _run_in_halves(self, requests: list[Request]) -> None:
        """Halving finds a bad text in a few tries, and also shrinks a batch that is too large for memory."""
        requests = [request for request in requests if not request.is_withdrawn]
        if len(requests) == 1 or not self._merges:
            for request in requests:
                self._finish(request, None)
        elif requests:
            docs = self._try_together(requests)
            if docs is None:
                middle = len(requests) // 2
                self._run_in_halves(requests[:middle])
                self._run_in_halves(requests[middle:])
            else:
                references = list(map(weakref.ref, docs.values()))
                for request in requests:
                    self._finish(request, docs.pop(request, None))
                # A doc that was converted to plain data is gone by now, and needs no copy.
                copy_vectors(doc for reference in references if (doc := reference()) is not None)

    def _try_together(self, requests: list[Request]) -> dict[Request, Doc] | None:
        """None if the batch failed. Each try makes new docs, so none sees what an earlier one wrote."""
        try:
            self._review_components()
            names, on_columns = self.nlp.pipe_names, self._first_stages()
            fresh = self._annotate_texts(requests, on_columns) if on_columns else self._tokenize(requests)
            given = list(fresh.values())
            docs = self._annotate(given, names[len(on_columns) :])
        except BaseException:
            # The faulty request raises again when it runs alone. Dropping the error frees the batch.
            return None
        return dict(zip(fresh, docs, strict=True)) if _correspond(given, docs) else None

    def _first_stages(self) -> list[str]:
        """The names of the first components, for as long as they can take texts as columns, with no docs."""
        nlp = self.nlp
        names = takewhile(lambda name: name not in self._kept_apart, nlp.pipe_names)
        stages = list(takewhile(lambda name: runs_on_columns(nlp, [name]), names))
        return stages if stages and not tokenizer_obstacle(nlp) else []

    def _annotate_texts(self, requests: list[Request], names: list[str]) -> dict[Request, Doc]:
        """As `_tokenize`, with these stages' annotations. Only the empty text has no tokens here."""
        nlp, requests = self.nlp, [request for request in requests if request.text]
        if not self._has_used_columns:
            expect_many_texts(nlp)
            self._has_used_columns = True
        texts, stages = [request.text for request in requests], list(map(nlp.get_pipe, names))
        docs = through_all(stages, Inputs(nlp, texts), len(texts)).docs() if texts else []  # type: ignore[arg-type]
        if len(docs) != len(texts) or not are_docs(docs):
            raise ValueError("an error handler gave no doc for a text")
        return dict(zip(requests, docs, strict=True))

    def _annotate(self, docs: list[Doc], remaining: list[str]) -> list[Doc]:
        """What is kept apart is called doc by doc, since its `pipe` may pay no heed to a batch size."""
        for is_apart, names in groupby(remaining, self._kept_apart.__contains__):
            others = all_but(self.nlp, list(names))
            if is_apart:
                docs = [self.nlp(doc, disable=others) for doc in docs]
            elif docs:
                docs = list(self.nlp.pipe(docs, batch_size=len(docs), disable=others))
        return docs

    def _tokenize(self, requests: list[Request]) -> dict[Request, Doc]:
        """Leaves out the requests that have to run alone."""
        docs = {}
        for request in requests:
            try:
                doc = self.nlp.make_doc(request.text)
            except Exception:
                continue
            # Components treat a batch with no tokens specially. A text classifier scores it all zeros.
            if len(doc):
                docs[request] = doc
        return docs

    def _finish(self, request: Request, doc: Doc | None, is_long: bool = False) -> None:
        """With no doc, the text runs alone."""
        try:
            if is_long:
                with doc_made_in_turns(self.nlp, request.text) as doc:
                    request.result = self._result_of(request, doc)
            else:
                request.result = self._result_of(request, self.nlp(request.text) if doc is None else doc)
        except BaseException as error:
            # Even SystemExit belongs to the caller, and must not end the batcher's thread.
            request.error = error

    def _result_of(self, request: Request, doc: Doc) -> object:
        if self._zone:
            self._zone.keep_memory_for(doc)
        result = doc if request.convert is None else request.convert(doc)
        if self._zone:
            check_outlives_zone(result)
        return result


def _correspond(given: Sequence[Doc], returned: Sequence[object]) -> bool:
    """An error handler may have dropped docs. A component may replace them, but must keep their order."""
    if len(returned) != len(given):
        return False
    replaced = [new for old, new in zip(given, returned, strict=True) if new is not old]
    if not replaced:
        return True
    ids = set(map(id, given))
    return all(isinstance(new, Doc) and id(new) not in ids for new in replaced)
