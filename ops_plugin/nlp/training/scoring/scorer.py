"""Stands in for `Scorer.score`, so that the components of a pipeline share one reading of the examples."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from spacy.pipeline import Pipe
from spacy.pipeline.attributeruler import attribute_ruler_score
from spacy.pipeline.dep_parser import parser_score
from spacy.pipeline.entityruler import entity_ruler_score
from spacy.pipeline.lemmatizer import lemmatizer_score
from spacy.pipeline.morphologizer import morphologizer_score
from spacy.pipeline.ner import ner_score
from spacy.pipeline.senter import senter_score
from spacy.pipeline.span_finder import span_finder_score
from spacy.pipeline.spancat import spancat_score
from spacy.pipeline.tagger import tagger_score
from spacy.scorer import Scorer
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc
from spacy.training import Example

from ....upstream.rebinding import WHILE_ACTIVE
from ...component import Stage
from ...runner.language import Runner
from ...runner.streams import has_own
from ...tokens.columns import as_tokens
from ...tokens.examples import is_plain
from .attributes import score_attribute, score_dependencies, score_features, score_tokenization
from .claims import Scores
from .comparison import Comparison
from .spans import score_entities, score_labelled_spans, score_sentences, score_unlabelled_spans

Measure = Callable[[Comparison], Scores]

_tag, _pos, _morph, _lemma = (
    partial(score_attribute, name=name) for name in ("tag", "pos", "morph", "lemma")
)
_MEASURES: list[tuple[object, list[Measure]]] = [
    (tagger_score, [_tag]),
    (morphologizer_score, [_pos, _morph, score_features]),
    (attribute_ruler_score, [_tag, _pos, _morph, score_features, _lemma]),
    (lemmatizer_score, [_lemma]),
    (senter_score, [score_sentences]),
    (parser_score, [score_sentences, score_dependencies]),
    (ner_score, [score_entities]),
    (entity_ruler_score, [score_entities]),
]
_MEASURES_OF_GROUPS = [(spancat_score, score_labelled_spans), (span_finder_score, score_unlabelled_spans)]

# These settings change how spaCy's functions count, or clash with their arguments. Most others are ignored.
_UNSUPPORTED_SETTINGS = frozenset(
    ("getter", "head_getter", "head_attr", "has_annotation", "missing_values", "ignore_labels")
    + ("labeled", "attr", "examples", "self")
)


def measures_of(component: object, scorer_settings: Mapping[str, object]) -> list[Measure] | None:
    """What makes up the component's scores, in order. None if its own `score` has to run."""
    if not (isinstance(component, Stage) or type(component) is Tokenizer) or has_own(component, "score"):
        return None
    own_settings = getattr(component, "cfg", None)
    settings = {**(own_settings if isinstance(own_settings, dict) else {}), **scorer_settings}
    if not _UNSUPPORTED_SETTINGS.isdisjoint(settings):
        return None
    method = getattr(type(component), "score", None)
    if method is Tokenizer.score:
        return [score_tokenization]
    return (
        _measures_of_function(getattr(component, "scorer", None), settings) if method is Pipe.score else None
    )


def _measures_of_function(function: object, settings: Mapping[str, object]) -> list[Measure] | None:
    if function is None:
        return []
    # A user's scorer may be any callable, so it is neither hashed nor asked whether it is equal.
    for known, measures in _MEASURES:
        if function is known and "allow_overlap" not in settings:
            return measures
    for known, measure in _MEASURES_OF_GROUPS:
        if function is known and isinstance(key := settings.get("spans_key"), str):
            return [partial(measure, key=key, may_overlap=bool(settings.get("allow_overlap", True)))]
    return None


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
        is_usual = (
            type(scorer) is Scorer
            and isinstance(scorer.nlp, Runner)
            and type(examples) in (list, tuple)
            and all(map(is_plain, examples))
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
