"""Which of spaCy's components and layers have a fast form, where it lives, and which sources it restates."""

import sys
from contextlib import suppress
from importlib import import_module
from types import FunctionType
from typing import NamedTuple

from ..upstream.sources import CURATED_ENCODER_MODULES, LEMMATIZERS, source_obstacle, source_of


class FastForm(NamedTuple):
    home: str  # as module:name, relative to this package
    restates: tuple[str, ...]  # paths inside spaCy, or package:path


class Unavailable(Exception):
    """Says why a fast form cannot be used with the spaCy that is installed."""


def _form(home: str, *restates: str) -> FastForm:
    return FastForm(home, restates)


_TAGGING = "pipeline/tagger.pyx", "training/example.pyx"
_SCORING = "ml/tb_framework.py", "ml/parser_model.pyx", "ml/_precomputable_affine.py"
_MOVES = "pipeline/_parser_internals"
_DECODING = (
    *_SCORING,
    "pipeline/transition_parser.pyx",
    "training/example.pyx",
    f"{_MOVES}/_state.pxd",
    f"{_MOVES}/transition_system.pyx",
)

_MATCHING = ("matcher/matcher.pyx",)


def _lemmatizer_form(name: str, module: str) -> FastForm:
    source = module.removeprefix("spacy.").replace(".", "/") + ".py"
    inherited = ["lang/ru/lemmatizer.py"] if name == "UkrainianLemmatizer" else []
    return _form(f"rules.lemmatizer:{name}", *dict.fromkeys(["pipeline/lemmatizer.py", *inherited, source]))


def _sources(package: str, modules: str) -> list[str]:
    return [source_of(f"{package}.{name}") for name in modules.split()]


_CURATED, _WRAPPING = "spacy_curated_transformers", "spacy_transformers"
_DOC_DATA = *_sources(_WRAPPING, "data_classes"), f"{_WRAPPING}:align.pyx"
_POOLING = *_sources(_WRAPPING, "layers.trfs2arrays"), *_DOC_DATA

# By spaCy's class. Only that very class is replaced, since a subclass may override what ours would.
COMPONENTS = {
    "spacy.pipeline.sentencizer.Sentencizer": _form(
        "rules.sentencizer:Sentencizer", "pipeline/sentencizer.pyx"
    ),
    "spacy.pipeline.attributeruler.AttributeRuler": _form(
        "rules.attribute_ruler:AttributeRuler", "pipeline/attributeruler.py", *_MATCHING
    ),
    "spacy.pipeline.entityruler.EntityRuler": _form(
        "rules.span_rulers:EntityRuler", "pipeline/entityruler.py", *_MATCHING
    ),
    "spacy.pipeline.span_ruler.SpanRuler": _form(
        "rules.span_rulers:SpanRuler", "pipeline/span_ruler.py", *_MATCHING
    ),
    **{f"{module}.{name}": _lemmatizer_form(name, module) for name, module in LEMMATIZERS.items()},
    "spacy.pipeline.tok2vec.Tok2Vec": _form("components.tok2vec:Tok2Vec", "pipeline/tok2vec.py"),
    "spacy.pipeline.tagger.Tagger": _form("components.tagger:Tagger", *_TAGGING),
    "spacy.pipeline.morphologizer.Morphologizer": _form(
        "components.morphologizer:Morphologizer", "pipeline/morphologizer.pyx", *_TAGGING
    ),
    "spacy.pipeline.senter.SentenceRecognizer": _form(
        "components.senter:SentenceRecognizer", "pipeline/senter.pyx", *_TAGGING
    ),
    "spacy.pipeline.edit_tree_lemmatizer.EditTreeLemmatizer": _form(
        "components.edit_trees:EditTreeLemmatizer", "pipeline/edit_tree_lemmatizer.py", "training/example.pyx"
    ),
    "spacy.pipeline.textcat.TextCategorizer": _form(
        "components.textcat:TextCategorizer", "pipeline/textcat.py"
    ),
    "spacy.pipeline.textcat_multilabel.MultiLabel_TextCategorizer": _form(
        "components.textcat:MultiLabel_TextCategorizer",
        "pipeline/textcat.py",
        "pipeline/textcat_multilabel.py",
    ),
    "spacy.pipeline.spancat.SpanCategorizer": _form(
        "components.spancat:SpanCategorizer", "pipeline/spancat.py", "training/example.pyx"
    ),
    "spacy.pipeline.span_finder.SpanFinder": _form(
        "components.span_finder:SpanFinder", "pipeline/span_finder.py"
    ),
    "spacy.pipeline.entity_linker.EntityLinker": _form(
        "components.entity_linker.linker:EntityLinker",
        *("pipeline/entity_linker.py", "ml/models/entity_linker.py", "tokens/span.pyx"),
    ),
    "spacy.pipeline.dep_parser.DependencyParser": _form(
        "components.parser.dependencies:DependencyParser",
        f"{_MOVES}/arc_eager.pyx",
        f"{_MOVES}/nonproj.pyx",
        *_DECODING,
    ),
    "spacy.pipeline.ner.EntityRecognizer": _form(
        "components.parser.entities:EntityRecognizer", f"{_MOVES}/ner.pyx", *_DECODING
    ),
    f"{_CURATED}.pipeline.transformer.CuratedTransformer": _form(
        "transformers.curated.transformer:CuratedTransformer",
        *_sources(_CURATED, "pipeline.transformer models.listeners"),
    ),
    f"{_WRAPPING}.pipeline_component.Transformer": _form(
        "transformers.huggingface.transformer:Transformer",
        *_sources(_WRAPPING, "pipeline_component layers.listener data_classes"),
    ),
}

# By the layer's forward function, or by the function within which that is defined.
LAYERS = {
    "spacy.ml.featureextractor.forward": _form("layers.embedding:HashEmbeddings", "ml/featureextractor.py"),
    "spacy.ml.staticvectors.forward": _form(
        "layers.static_vectors:StaticVectors", "ml/staticvectors.py", "vectors.pyx"
    ),
    "spacy.ml.extract_spans.forward": _form("layers.spans:ExtractSpans", "ml/extract_spans.py"),
    "spacy.ml._character_embed.forward": _form(
        "layers.characters:Characters", "ml/_character_embed.py", "tokens/doc.pyx"
    ),
    "spacy.ml.models.span_finder.flattener": _form(
        ".fusion.steps.routing:ListToArray", "ml/models/span_finder.py"
    ),
    "spacy.ml.tb_framework.forward": _form("components.parser.state_scorer:TransitionModel", *_SCORING),
    "spacy.pipeline.tok2vec.forward": _form("layers.listener:Listener", "pipeline/tok2vec.py"),
    "thinc.layers.with_cpu.forward": _form("layers.bag_of_words:WithCpu", "ml/extract_ngrams.py"),
    f"{_CURATED}.models.architectures.transformer_model_forward": _form(
        "transformers.curated.model:CuratedModel",
        *_sources(f"{_CURATED}.models", "architectures remove_eos_bos with_non_ws_tokens with_strided_spans"),
        *_sources(f"{_CURATED}.tokenization", "bbpe_encoder char_encoder wordpiece_encoder"),
        *_sources(f"{_CURATED}.tokenization", "sentencepiece_adapters sentencepiece_encoder"),
        *map(source_of, CURATED_ENCODER_MODULES),
    ),
    f"{_CURATED}.models.listeners.last_transformer_layer_listener_forward": _form(
        "transformers.curated.listener:LastLayerListener",
        *_sources(f"{_CURATED}.models", "listeners output pooling"),
    ),
    **{
        f"{_CURATED}.models.listeners.{name}_listener_forward": _form(
            "transformers.curated.listener:AllLayersListener",
            *_sources(f"{_CURATED}.models", "listeners output"),
        )
        for name in ("scalar_weighting", "transformer_layers")
    },
    f"{_WRAPPING}.layers.transformer_model.forward": _form(
        "transformers.huggingface.model:HuggingFaceModel",
        *_sources(_WRAPPING, "layers.transformer_model span_getters truncate"),
        *_DOC_DATA,
    ),
    f"{_WRAPPING}.layers.listener.forward": _form(
        "transformers.huggingface.listener:Listener", *_sources(_WRAPPING, "layers.listener"), *_POOLING
    ),
    f"{_WRAPPING}.layers.trfs2arrays.forward": _form("transformers.huggingface.listener:Pooling", *_POOLING),
}

RUNNER = _form("runner.language:add_runner", "language.py")
# This form restates `Scorer`, and the scoring functions of the components that it names.
SCORER = _form(
    "training.scoring.scorer:rebind",
    *("scorer.py", "tokenizer.pyx", "training/align.pyx", "training/example.pyx", "pipeline/pipe.pyx"),
    *(f"pipeline/{name}.pyx" for name in ("tagger", "morphologizer", "senter", "dep_parser", "ner")),
    *(
        f"pipeline/{name}.py"
        for name in ("lemmatizer", "attributeruler", "entityruler", "spancat", "span_finder")
    ),
)
# By what a warning calls each. Its home is a function that rebinds names until `deactivate`.
REBINDINGS = {
    "scoring": SCORER,
    "reading a corpus": _form(
        "training.corpus:rebind", "training/corpus.py", "training/example.pyx", "tokens/_serialize.py"
    ),
    "reading raw text": _form("pretraining.raw_text:rebind", "training/corpus.py", "training/example.pyx"),
    "masking words": _form("pretraining.masking:rebind", "ml/models/multi_task.py"),
    "the objectives of pretraining": _form(
        "pretraining.objectives:rebind", "ml/models/multi_task.py", "tokens/doc.pyx", "vectors.pyx"
    ),
    "merging tokens": _form(".upstream.merging:rebind", "tokens/_retokenize.pyx"),
    "saving in training": _form(".upstream.saving:rebind", "training/loop.py"),
    "unpacking docs": _form(".upstream.msgpack_hooks:rebind"),
}


def find(table: dict[str, FastForm], stock: object) -> FastForm | None:
    """The fast form of a class or function. This imports nothing, so optional packages stay so."""
    module = getattr(stock, "__module__", "")
    name = getattr(stock, "__qualname__", "").partition(".<locals>.")[0]
    form = table.get(f"{module}.{name}")
    if form is None:
        return None
    # A wrapper may bear the name of the function that it wraps.
    named = getattr(sys.modules.get(module), name, None)
    return form if named is stock or _is_defined_within(stock, named) else None


def _is_defined_within(inner: object, outer: object) -> bool:
    return (
        isinstance(inner, FunctionType)
        and isinstance(outer, FunctionType)
        and inner.__code__ in outer.__code__.co_consts
    )


def obstacle_of(form: FastForm) -> str | None:
    try:
        load(form)
    except Unavailable as reason:
        return str(reason)
    return None


def rebind_spacy() -> None:
    """`accelerate` warns of the rebindings that are unavailable."""
    for form in REBINDINGS.values():
        with suppress(Unavailable):
            load(form)()


def load(form: FastForm) -> type:
    if obstacle := source_obstacle(form.restates):
        raise Unavailable(obstacle)
    module, _, name = form.home.partition(":")
    try:
        return getattr(import_module(f".{module}", __package__), name)
    except (ImportError, AttributeError) as error:
        raise Unavailable(f"it cannot be loaded with this spaCy ({error})") from error
