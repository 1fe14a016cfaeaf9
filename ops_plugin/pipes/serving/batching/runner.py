"""Runs a batch of requests, so that each gets the doc or the error that `nlp(text)` would give it."""

import warnings
from collections.abc import Collection, Sequence
from contextlib import nullcontext

from spacy.language import Language
from spacy.tokens import Doc

from .independence import why_docs_may_mix
from .requests import Request
from .zone import SharedZone, check_outlives_zone, detach_from_docs


class Runner:
    def __init__(self, nlp: Language, memory_zone: bool, independent: Collection[str]) -> None:
        self.nlp, self._independent = nlp, independent
        self._zone = SharedZone(nlp) if memory_zone else None
        self._components: Sequence[tuple[str, object]] = []
        self._kept_apart: dict[str, str] = {}
        # What a subclass adds to `nlp(text)` would be missing from `nlp.pipe`.
        self._merges = type(nlp).__call__ is Language.__call__
        if self._merges:
            self._review_components()
        else:
            message = f"the batcher merges no requests, since {type(nlp).__name__} has its own __call__"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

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
            with self._zone.visit(is_long) if self._zone else nullcontext():
                self._run_in_halves(requests)
                for request in requests if self._zone else ():
                    if request.error is not None:
                        detach_from_docs(request.error)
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
                for request in requests:
                    self._finish(request, docs.get(request))

    def _try_together(self, requests: list[Request]) -> dict[Request, Doc] | None:
        """None if the batch failed. Each try makes new docs, so none sees what an earlier one wrote."""
        try:
            self._review_components()
            fresh = self._tokenize(requests)
            apart = {name: {"batch_size": 1} for name in self._kept_apart}
            given = list(fresh.values())
            docs = list(self.nlp.pipe(given, batch_size=len(requests), component_cfg=apart))
        except BaseException:
            # Whoever caused this meets it again alone. Dropping it now frees the batch's memory.
            return None
        return dict(zip(fresh, docs, strict=True)) if _correspond(given, docs) else None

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

    def _finish(self, request: Request, doc: Doc | None) -> None:
        """With no doc, the text runs alone."""
        try:
            if doc is None:
                doc = self.nlp(request.text)
            result = doc if request.convert is None else request.convert(doc)
            if self._zone:
                check_outlives_zone(result)
            request.result = result
        except BaseException as error:
            # Even SystemExit belongs to the caller, and must not end the batcher's thread.
            request.error = error


def _correspond(given: Sequence[Doc], returned: Sequence[object]) -> bool:
    """An error handler may have dropped docs. A component may replace them, but must keep their order."""
    if len(returned) != len(given):
        return False
    replaced = [new for old, new in zip(given, returned, strict=True) if new is not old]
    if not replaced:
        return True
    ids = set(map(id, given))
    return all(isinstance(new, Doc) and id(new) not in ids for new in replaced)
