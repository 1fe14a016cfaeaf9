"""Which scores each of spaCy's own scoring functions reports, and whether a component uses one as it is."""

from collections.abc import Callable, Mapping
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
from spacy.tokenizer import Tokenizer

from ...component import Stage
from .claims import Scores
from .comparison import Comparison
from .dependencies import score_dependencies
from .features import score_features
from .spans import score_entities, score_labelled_spans, score_sentences, score_unlabelled_spans
from .tokens import score_attribute, score_tokenization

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
    if not (isinstance(component, Stage) or type(component) is Tokenizer) or "score" in getattr(
        component, "__dict__", ()
    ):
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
