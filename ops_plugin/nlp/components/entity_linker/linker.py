"""The entity linker, with one pass of its model for all the contexts of a batch."""

import random
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy
import spacy.pipeline
from spacy.ml.models.entity_linker import span_maker_forward
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc, Span
from thinc.layers.tuplify import tuplify_forward
from thinc.types import Ragged

from ....fusion.batch import Batch, Form, Layout, Lengths
from ....fusion.exchange import adopt, export, is_batch
from ....fusion.planner import in_sequence, plan_for
from ....fusion.record import device_of, on_card_of, own_forward
from ....fusion.step import Plan
from ....ops.ends import take_rows
from ....ops.support.checks import I32
from ...component import Stage
from ...host_ops import HOST_OPS
from ...runner.bases import ModelStage
from ...tokens.columns import Tokens
from ...tokens.spans import SpanRuns
from .candidates import Links
from .contexts import Context, Contexts, ContextSource

# With a large `n_sents`, contexts overlap so much that they have many times the tokens of their batch.
# One pass takes about as many tokens as the batch has, or this many if that is more.
_TOKENS_IN_A_PASS = 250_000


class _LookupFailed(Exception):
    """Its cause arose once the knowledge base had been asked. Asking again could have side effects."""


class EntityLinker(ModelStage, spacy.pipeline.EntityLinker):
    # `get_candidates` takes a span.
    _works_on_docs = True
    _summary = "encodes all the contexts of a batch together"

    def _obstacle(self) -> str | None:
        if not self.incl_context:
            return None
        if obstacle := super()._obstacle():
            return obstacle
        first = in_sequence(self.model)[0]
        has_two_branches = own_forward(first) is tuplify_forward and len(first.layers) == 2
        if not has_two_branches or own_forward(first.layers[1]) is not span_maker_forward:
            return "its model does not start as spacy.EntityLinker.v2 does"
        with on_card_of(self.model):
            if not all(plan.keeps_docs_apart for plan in self._plans()):
                return "its model is not known to keep the contexts of a batch apart"
        return None if type(self.n_sents) is int and self.n_sents >= 0 else "its n_sents is not a count"

    def _plans(self) -> tuple[Plan, Plan]:
        """The encoder, and the layers that take its vectors with the spans to pool."""
        return plan_for(in_sequence(self.model)[0].layers[0]), Plan(plan_for(self.model).steps[1:])

    def _takes(self, tokens: Tokens) -> bool:
        return super()._takes(tokens) and not any(map(_has_own_sentences, tokens.docs()))

    def _may_retry(self, error: Exception) -> bool:
        return not isinstance(error, _LookupFailed) and Stage._may_retry(self, error)

    def _report(self, docs: Sequence[Doc], error: Exception, is_call: bool) -> None:
        cause: Any = error.__cause__ if isinstance(error, _LookupFailed) else error
        super()._report(docs, cause, is_call)

    def _run(self, tokens: Tokens, batch_size: int) -> None:
        self.validate_kb()
        docs = tokens.docs()
        # spaCy needs every doc's sentences, and has its errors here, even where it makes no use of them.
        sentences, entities = [list(doc.sents) for doc in docs], [doc.ents for doc in docs]
        encodings = self._encode(tokens, sentences, entities) if self.incl_context and any(entities) else None
        try:
            links = Links(self, encodings)
            for of_doc in entities:
                for start in range(0, len(of_doc), self.candidates_batch_size):
                    self._look_up(of_doc[start : start + self.candidates_batch_size], links)
            self.set_annotations(docs, links.finish())
        except Exception as error:
            raise _LookupFailed from error
        tokens.reread()

    def _look_up(self, entities: Sequence[Span], links: Links) -> None:
        """Calls the user's functions, and draws from `random`, in spaCy's order."""
        is_wanted = [entity.label_ not in self.labels_discard for entity in entities]
        wanted = list(compress(entities, is_wanted))
        if self.candidates_batch_size > 1:
            found = list(self.get_candidates_batch(self.kb, wanted))
        else:
            found = [self.get_candidates(self.kb, entity) for entity in wanted]
        # As in spaCy, an entity's place counts those that are discarded, though they have no answer.
        for place in range(len(entities)):
            candidates = list(found[place]) if is_wanted[place] else []
            if not candidates:
                links.add(self.NIL)
            elif len(candidates) == 1 and self.threshold is None:
                links.add(candidates[0].entity_)
            else:
                random.shuffle(candidates)
                links.add_best_of(candidates)

    def _encode(
        self, tokens: Tokens, sentences: Sequence[Sequence[Span]], entities: Sequence[Sequence[Span]]
    ) -> numpy.ndarray:
        """A row for each entity."""
        contexts = Contexts(tokens, self.n_sents, in_sequence(self.model)[0].layers[1])
        for place, of_doc in enumerate(entities):
            if of_doc:
                contexts.add(place, sentences[place], of_doc)
        with on_card_of(self.model):
            passes = _in_passes(contexts.distinct, max(tokens.n_tokens, _TOKENS_IN_A_PASS))
            rows = [self._encode_contexts(tokens, ContextSource(tokens, each)) for each in passes]
        return numpy.concatenate(rows)[contexts.of_entities]

    def _encode_contexts(self, whole: Tokens, source: ContextSource) -> numpy.ndarray:
        contexts, (encoder, head) = Tokens(source), self._plans()
        contexts.vectors = self._shared_vectors(whole, source)
        pooled = Ragged(source.pooled, numpy.ones(len(contexts), I32))  # type: ignore[arg-type]
        spans = SpanRuns.of_spans(contexts.offsets, pooled)
        return HOST_OPS.asarray(export(head.run((encoder.run(contexts, False)[0], spans), False)[0]))

    def _shared_vectors(self, whole: Tokens, source: ContextSource) -> Batch | None:
        """The contexts' part of what a shared tok2vec has made, if the model listens to one."""
        listener = next((node for node in self.model.walk() if isinstance(node, Tok2VecListener)), None)
        if listener is None:
            return None
        device = device_of(self.model)
        vectors = adopt(device, plan_for(listener).run(whole, False)[0])
        if not is_batch(vectors, Form.LIST):
            return None
        rows = take_rows(device, vectors.rows, device.upload(source.rows))
        return Batch.of(device, rows, Layout(Form.LIST, Lengths(device, source.lengths)))


def _has_own_sentences(doc: Doc) -> bool:
    return "sents" in doc.user_hooks or "sents" in doc.user_span_hooks or "sent" in doc.user_span_hooks


def _in_passes(contexts: Sequence[Context], most_tokens: int) -> Iterator[Sequence[Context]]:
    first = n_tokens = 0
    for place, context in enumerate(contexts):
        n_tokens += context.stop - context.start
        if n_tokens > most_tokens:
            yield contexts[first:place]
            first, n_tokens = place, context.stop - context.start
    yield contexts[first:]
