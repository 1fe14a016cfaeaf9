"""Which columns a pipeline sets, which components those depend on, and whether any of that needs docs."""

from collections.abc import Sequence

from spacy.attrs import IDS
from spacy.language import Language
from spacy.pipeline import AttributeRuler, Lemmatizer, SpanRuler
from spacy.pipeline.tok2vec import Tok2VecListener
from thinc.api import Model

from ..fusion.record import own_forward
from ..upstream.spacy_internals import has_match_hooks, is_spacys_own
from .component import Stage
from .pipeline import model_of
from .runner.language import has_other_pipe
from .runner.streams import has_our_pipe, has_own
from .tokens.tokenizer import tokenizer_obstacle

_OF_TOKENIZER = "words", "spaces", "offsets"
_ANNOTATIONS = "lemmas", "pos", "tags", "morphs", "deps", "heads", "sents", "ents", "spans", "cats"
_ON_REQUEST = "vector", "noun_chunks"
COLUMNS = *_OF_TOKENIZER, *_ANNOTATIONS, *_ON_REQUEST
_ALL = frozenset(COLUMNS)

# The column for each name in a factory's `assigns`, and for each of spaCy's attributes that is annotation.
_ASSIGNED = {
    **{"token.lemma": "lemmas", "token.pos": "pos", "token.tag": "tags", "token.morph": "morphs"},
    **{"token.dep": "deps", "token.head": "heads", "token.is_sent_start": "sents", "doc.sents": "sents"},
    **dict.fromkeys(("doc.ents", "token.ent_iob", "token.ent_type", "token.ent_kb_id"), "ents"),
    **{"doc.spans": "spans", "doc.cats": "cats", "doc.tensor": "vector"},
}
_ATTRIBUTES = {
    **{IDS[name.upper()]: _ASSIGNED[f"token.{name}"] for name in ("lemma", "pos", "tag", "morph", "dep")},
    **{IDS[name]: "ents" for name in ("ENT_IOB", "ENT_TYPE", "ENT_KB_ID", "ENT_ID")},
    **{IDS["HEAD"]: "heads", IDS["SENT_START"]: "sents"},
}
# For each of spaCy's classes, what it reads beside the columns that it writes and its model's features.
_READS: dict[str, frozenset[str]] = {
    **dict.fromkeys(("Tok2Vec", "Tagger", "Morphologizer", "EditTreeLemmatizer"), frozenset()),
    **dict.fromkeys(("TextCategorizer", "MultiLabel_TextCategorizer", "SpanFinder"), frozenset()),
    **dict.fromkeys(("Sentencizer", "SentenceRecognizer", "DependencyParser"), frozenset({"deps", "heads"})),
    "EntityRecognizer": frozenset({"sents"}),
    "Lemmatizer": frozenset({"pos", "tags", "morphs", "sents"}),
    **dict.fromkeys(("AttributeRuler", "EntityRuler", "SpanRuler", "SpanCategorizer", "EntityLinker"), _ALL),
    **dict.fromkeys(("Transformer", "CuratedTransformer"), _ALL),
}
_KNOWN_PACKAGES = "spacy", "spacy_curated_transformers", "spacy_transformers", "thinc", "ops_plugin"


def _is_known(code: object) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] in _KNOWN_PACKAGES


def _writes(nlp: Language, name: str) -> set[str]:
    component = nlp.get_pipe(name)
    if isinstance(component, AttributeRuler):
        return {_ATTRIBUTES.get(key, "words") for attrs in component.attrs for key in attrs}
    if isinstance(component, SpanRuler):
        return {
            column
            for column, is_set in (("spans", component.key), ("ents", component.annotate_ents))
            if is_set
        }
    return {_ASSIGNED[each] for each in nlp.get_pipe_meta(name).assigns if each in _ASSIGNED}


def _model_reads(model: Model) -> set[str]:
    reads = set[str]()
    for node in model.walk():
        features = [*node.attrs.get("columns", ()), node.attrs.get("attr"), node.attrs.get("key_attr")]
        ids = [IDS.get(each.upper()) if isinstance(each, str) else each for each in features]
        reads.update(_ATTRIBUTES[each] for each in ids if each in _ATTRIBUTES)
        if isinstance(node, Tok2VecListener):
            reads.add("vector")
    return reads


def _reads(component: object) -> frozenset[str] | None:
    """None if the component runs code that we do not know, which may read or change anything."""
    kind, model = type(component), model_of(component)  # type: ignore[arg-type]
    reads = _READS.get("Lemmatizer" if isinstance(component, Lemmatizer) else kind.__name__)
    hooks = getattr(component, "postprocesses", ())
    if reads is None or not _is_known(kind) or len(hooks) > 1:
        return None
    if any(has_own(component, name) for name in ("pipe", "predict", "set_annotations", "match")):
        return None
    if isinstance(component, Lemmatizer) and not _is_known(component.lemmatize):
        return None
    if hasattr(component, "matcher") and has_match_hooks(component.matcher):
        return None
    if model and not all(_is_known(own_forward(node)) for node in model.walk()):
        return None
    if backoff := _ATTRIBUTES.get(IDS.get(str(getattr(component, "backoff", None)).upper())):
        reads |= {backoff}
    return reads | _model_reads(model) if model else reads


def category_labels(nlp: Language) -> list[str]:
    names = [name for name in nlp.pipe_names if "cats" in _writes(nlp, name)]
    return list(dict.fromkeys(label for name in names for label in getattr(nlp.get_pipe(name), "labels", ())))


def check_columns(columns: Sequence[str]) -> None:
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}]")
    if unknown := [column for column in columns if column not in _ALL]:
        raise ValueError(f"there is no column {unknown[0]!r}. The columns are {', '.join(COLUMNS)}")
    if not columns:
        raise ValueError("columns must name at least one column")


def choose_columns(nlp: Language, columns: Sequence[str] | None) -> list[str]:
    if columns is None:
        written = {column for name in nlp.pipe_names for column in _writes(nlp, name)}
        if not category_labels(nlp):
            written.discard("cats")
        return [*_OF_TOKENIZER, *(column for column in _ANNOTATIONS if column in written)]
    check_columns(columns)
    if "cats" in columns and not category_labels(nlp):
        raise ValueError("the column cats needs a component that assigns doc.cats and has labels")
    return list(dict.fromkeys(columns))


def needed_components(nlp: Language, columns: Sequence[str]) -> list[str]:
    """The names of those that the columns may depend on."""
    reads = {name: _reads(component) for name, component in nlp.pipeline}
    if None in reads.values() or "noun_chunks" in columns:
        return nlp.pipe_names
    wanted, needed = {*columns, *_OF_TOKENIZER}, []
    if nlp.vocab.vectors.size:
        # A doc's vector then comes from its words' vectors, and not from its tensor.
        wanted.discard("vector")
    for name in reversed(nlp.pipe_names):
        # A transformer leaves its output in an extension, which is none of our columns.
        if not (writes := _writes(nlp, name)) or writes & wanted:
            needed.append(name)
            wanted |= writes | (reads[name] or set())
    return needed[::-1]


def runs_on_columns(nlp: Language, names: Sequence[str]) -> bool:
    """Whether `nlp.pipe` would do nothing but pass one batch of columns from stage to stage."""
    is_plain = not has_other_pipe(nlp) and is_spacys_own(Language.pipe)
    return is_plain and all(map(has_our_pipe, map(nlp.get_pipe, names)))


def describe_table(nlp: Language) -> str:
    """What `to_arrow` does for the default columns."""
    names = needed_components(nlp, choose_columns(nlp, None))
    causes = ["the tokenizer"] if tokenizer_obstacle(nlp) else []
    for name in names:
        component = nlp.get_pipe(name)
        if not isinstance(component, Stage) or component._obstacle() or component._works_on_docs:
            causes.append(name)
    if causes:
        return f"makes docs, for {', '.join(causes)}"
    return "makes no docs" if runs_on_columns(nlp, names) else "makes docs, for the pipeline's own pipe"
