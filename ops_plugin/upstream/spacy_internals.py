"""Every use of spaCy's private names, but for the rebindings, and for what private_state.py reads.

The names in `PRIVATE_IMPORTS` can be imported from here. Each loads on first use, so one that spaCy has moved
takes down only the fast forms that need it.
"""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

import spacy.language
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Optimizer

Component = Callable[[Doc], Doc]

# With its special cases, these are all that decides how spaCy's tokenizer splits a text.
TOKENIZER_SETTINGS = (
    "prefix_search",
    "suffix_search",
    "infix_finditer",
    "token_match",
    "url_match",
    "faster_heuristics",
)

PRIVATE_IMPORTS = {
    "ArcEager": ("pipeline._parser_internals.arc_eager", "ArcEager"),
    "BiluoPushDown": ("pipeline._parser_internals.ner", "BiluoPushDown"),
    "LIFT_DELIMITER": ("pipeline._parser_internals.nonproj", "DELIMITER"),
    "ParserStepModel": ("ml.parser_model", "ParserStepModel"),
    "aligned_sentence_starts": ("pipeline._parser_internals.arc_eager", "_get_aligned_sent_starts"),
    "deprojectivize": ("pipeline._parser_internals.nonproj", "deprojectivize"),
    "pipe_through": ("util", "_pipe"),
    "projectivize": ("pipeline._parser_internals.nonproj", "projectivize"),
    "replace_word": ("ml.models.multi_task", "_replace_word"),
    "feature_table_forward": ("ml._precomputable_affine", "forward"),
}


def __getattr__(name: str) -> Any:
    if name not in PRIVATE_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = PRIVATE_IMPORTS[name]
    try:
        return getattr(import_module(f"spacy.{module}"), attribute)
    except AttributeError:
        raise ImportError(f"spacy.{module} has no {attribute}") from None


def replace_component(nlp: Language, place: int, component: Component) -> None:
    """Unlike `replace_pipe`, this keeps the component's config."""
    nlp._components[place] = nlp._components[place][0], component


def ensure_doc(nlp: Language, item: str | Doc | bytes) -> Doc:
    return nlp._ensure_doc(item)


def set_context(doc: Any, context: object) -> None:
    """With `as_tuples`, each text's context travels through the pipeline on its doc."""
    doc._context = context


def take_context(doc: Any) -> object:
    context, doc._context = doc._context, None
    return context


def has_own_vector(doc: Any) -> bool:
    """Whether `doc.vector` has been set, or has been read and so is kept."""
    return doc._vector is not None


def is_spacys_own(method: Callable[..., object]) -> bool:
    """Whether this method of `Language` has no wrapper but ours. A wrapper cannot take its globals."""
    while (module := getattr(method, "__globals__", {}).get("__name__", "")).startswith("ops_plugin."):
        method = method.__wrapped__  # type: ignore[attr-defined]
    return module == Language.__module__


def makes_docs_as_spacy_does(nlp: Language) -> bool:
    """Whether a text goes straight to `nlp.tokenizer`."""
    return all(
        is_spacys_own(getattr(method, "__func__", method)) for method in (nlp.make_doc, nlp._ensure_doc)
    )


def default_optimizer(nlp: Language) -> Optimizer:
    """What `nlp.update` steps with if it is given no optimizer."""
    if nlp._optimizer is None:
        nlp._optimizer = nlp.create_optimizer()
    return nlp._optimizer


def with_plain_floats(losses: dict[str, float]) -> dict[str, float]:
    """The copy of the losses that `nlp.update` returns."""
    return spacy.language._replace_numpy_floats(losses)


def check_categories(textcat: Any, examples: Iterable[Example]) -> None:
    """Raises a ValueError unless each gold category is 0 or 1, and exclusive ones have at most one 1."""
    textcat._validate_categories(examples)


def has_own_alignment(example: Any) -> bool:
    return example._cached_alignment is not None


def listened_batch(listener: Any) -> tuple[int | None, Any, Callable[[Any], Any]]:
    """What a listener last received in training: the batch's id, its vectors, and their backprop."""
    return listener._batch_id, listener._outputs, listener._backprop


def tagger_guesses(tagger: Any, scores: Sequence[object]) -> list[Any]:
    return tagger._scores2guesses(scores)


def lemmatizer_guesses(lemmatizer: Any, docs: Sequence[object], scores: Sequence[object]) -> list[Any]:
    """spaCy has three rankings, each of which settles ties in its own way. They read only a token's text."""
    from spacy.pipeline.edit_tree_lemmatizer import TOP_K_GUARDRAIL

    if lemmatizer.top_k == 1:
        return lemmatizer._scores2guesses_top_k_equals_1(docs, scores)
    if lemmatizer.top_k <= TOP_K_GUARDRAIL:
        return lemmatizer._scores2guesses_top_k_greater_1(docs, scores)
    return lemmatizer._scores2guesses_top_k_guardrail(docs, scores)


def span_finder_truths(finder: Any, examples: Iterable[Example], ops: object) -> tuple[Any, Any]:
    """Whether each token starts and ends a gold span, and whether that is known."""
    return finder._get_aligned_truth_scores(examples, ops)


def add_labels_of(parser: Any, docs: Sequence[Doc]) -> None:
    """Gives the recognizer classes for each label on the docs, as spaCy does before it decodes."""
    parser._ensure_labels_are_added(docs)


def other_objectives(parser: Any) -> list[Any]:
    """The components that are trained within the parser's update."""
    return parser._multitasks


def share_training_state(source: Any, target: Any) -> None:
    """What a parser or recognizer holds beyond its public attributes."""
    target._multitasks, target._rehearsal_model = source._multitasks, source._rehearsal_model


def attributes_tested_by(matcher: Any) -> set[int]:
    """Those that a pattern has ever compared with a plain value."""
    return matcher._seen_attrs


def has_match_hooks(matcher: Any) -> bool:
    return any(matcher._callbacks.values()) or any(matcher._filter.values())


def span_ruler_labels(ruler: Any) -> dict[int, dict[str, str]]:
    """The label and the id for each key of the ruler's matchers."""
    return ruler._match_label_id_map


def analyzer_of(lemmatizer: Any) -> object:
    """pymorphy's analyzer in a Russian or Ukrainian lemmatizer, which has none in the generic modes."""
    return getattr(lemmatizer, "_morph", None)


# The methods through which those lemmatizers ask it.
ANALYZER_METHODS = "_pymorphy_lemmatize", "_pymorphy_lookup_lemmatize"


def check_tables(lemmatizer: Any) -> None:
    """Raises a ValueError unless the lemmatizer has the tables that its mode needs."""
    if not lemmatizer._validated:
        lemmatizer._validate_tables()
