"""Stands in for `Scorer.score`, so that the components of a pipeline share one reading of the examples."""

from collections.abc import Callable, Sequence

from spacy.scorer import Scorer
from spacy.tokens import Doc
from spacy.training import Example

from ....upstream.rebinding import WHILE_ACTIVE
from ....upstream.spacy_internals import has_own_alignment
from ...runner.language import Runner
from ...tokens.columns import as_tokens
from .claims import Scores
from .comparison import Comparison
from .components import Measure, measures_of


class BatchScorer:
    """For one call of `Scorer.score`."""

    def __init__(self, scorer: Scorer, examples: Sequence[Example]) -> None:
        self._scorer, self._examples = scorer, examples
        self._comparison: Comparison | None = None

    def score(self, *, per_component: bool = False) -> dict[str, object]:
        scores: dict[str, object] = {}
        for name, component in _components_of(self._scorer):
            if hasattr(component, "score"):
                own = self._count(measures_of(component, self._scorer.cfg))
                if own is None:
                    own = component.score(self._examples, **self._scorer.cfg)
                    # Code that we do not know may have changed the docs.
                    self._comparison = None
                scores.update({name: own} if per_component else own)
        return scores

    def _count(self, measures: list[Measure] | None) -> Scores | None:
        """None leaves the component to its own code."""
        if not measures:
            return None if measures is None else {}
        comparison = self._comparison = self._comparison or _compare(self._examples)
        if comparison is None:
            return None
        return {key: score for measure in measures for key, score in measure(comparison).items()}


def rebind() -> None:
    WHILE_ACTIVE.wrap(Scorer, "score", _in_batches)


def _in_batches(stock: Callable[..., dict[str, object]]) -> Callable[..., dict[str, object]]:
    def score(scorer: Scorer, /, examples: Sequence[Example], **options: bool) -> dict[str, object]:
        # If an example has an alignment already, that may be the user's own.
        is_usual = (
            type(scorer) is Scorer
            and isinstance(scorer.nlp, Runner)
            and type(examples) in (list, tuple)
            and all(type(example) is Example and not has_own_alignment(example) for example in examples)
        )
        return (
            BatchScorer(scorer, examples).score(**options) if is_usual else stock(scorer, examples, **options)
        )

    return score


def _components_of(scorer: Scorer) -> list[tuple[str, object]]:
    return [("tokenizer", scorer.nlp.tokenizer), *scorer.nlp.pipeline]


def _compare(examples: Sequence[Example]) -> Comparison | None:
    sides = [example.predicted for example in examples], [example.reference for example in examples]
    if not all(map(_are_plain, sides)):
        return None
    try:
        return Comparison(examples)
    except ValueError:
        # Texts that differ are an error only to the scorers that align that example, and theirs raise it.
        return None


def _are_plain(docs: list[Doc]) -> bool:
    """Of a doc's hooks, only that for sentences has a part in the scores."""
    return (
        all(type(doc) is Doc and "sents" not in doc.user_hooks for doc in docs)
        and any(map(len, docs))
        and len(as_tokens(docs).vocabs) == 1
    )
