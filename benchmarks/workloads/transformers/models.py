"""The pipelines that are timed. Their random weights are drawn on the CPU, so every side gets the same."""

from collections.abc import Callable
from itertools import islice

import srsly
from curated_tokenizers import ByteBPEProcessor
from spacy.cli.init_config import init_config
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import load_config, load_model_from_config
from spacy_transformers.data_classes import HFObjects
from thinc.api import Config, fix_random_seed, get_torch_default_device
from transformers import AutoConfig, AutoModel, AutoTokenizer

from ...workload import Context
from .heads import HEADS, randomize, steer

# This folder of the data has en_core_web_trf and roberta-base, less their transformers' weights.
SKELETON = "skeleton"
CURATED, ROBERTA, PIECES, BIASES = "en_core_web_trf", "roberta-base", "pieces.msgpack", "biases.json"
TINY_WIDTH = 16
# Random heads take their labels from this many docs of the corpus.
N_LABELLED_DOCS = 150
TINY = {"num_hidden_layers": 1, "num_attention_heads": 2}


def quickstart_config(transformer: str, heads: list[str]) -> Config:
    """What `spacy init config --gpu` writes."""
    config = init_config(lang="en", pipeline=heads, optimize="efficiency", gpu=True, silent=True)
    config["components"]["transformer"]["model"]["name"] = transformer
    return config


def en_core_web_trf(context: Context) -> Language:
    nlp, folder = _curated(context, _curated_config(context)), context.data.folder / SKELETON
    if context.dry_run:
        _initialize_heads(nlp, _labelled(context, nlp))
        randomize(nlp)
    nlp.from_disk(folder / CURATED, exclude=["transformer", *(HEADS if context.dry_run else [])])
    steer(nlp, srsly.read_json(folder / BIASES).get(CURATED, {}))
    return nlp


def trainable(
    context: Context, precision: str, examples_for: Callable[[Language], list[Example]]
) -> Language:
    """en_core_web_trf's transformer and optimizer, under new heads that know those examples' labels."""
    config = _curated_config(context)
    config["nlp"]["pipeline"] = ["transformer", *HEADS]
    config["training"]["optimizer"]["learn_rate"] = 5e-5
    nlp = context.side.accelerate(_curated(context, config), precision)
    _initialize_heads(nlp, _labelled(context, nlp) + examples_for(nlp))
    return nlp


def roberta(context: Context) -> Language:
    """spacy-transformers with RoBERTa-base, under random heads."""
    folder = context.data.folder / SKELETON
    config = quickstart_config(str(folder / ROBERTA), HEADS)
    config["components"]["transformer"]["model"].update(_precision(context))
    nlp = load_model_from_config(config, auto_fill=True)
    sizes = {**TINY, "hidden_size": TINY_WIDTH, "intermediate_size": TINY_WIDTH} if context.dry_run else {}
    fix_random_seed(0)
    module = AutoModel.from_config(AutoConfig.from_pretrained(folder / ROBERTA, **sizes))
    parts = HFObjects(
        AutoTokenizer.from_pretrained(folder / ROBERTA), module.to(get_torch_default_device()), None
    )
    model = nlp.get_pipe("transformer").model
    model.attrs["set_transformer"](model, parts)
    _initialize_heads(nlp, _labelled(context, nlp))
    randomize(nlp)
    steer(nlp, srsly.read_json(folder / BIASES).get(ROBERTA, {}))
    return nlp


def example_of(gold: Doc) -> Example:
    spaces = [bool(token.whitespace_) for token in gold]
    return Example(Doc(gold.vocab, words=[token.text for token in gold], spaces=spaces), gold)


def _curated_config(context: Context) -> Config:
    config = load_config(context.data.folder / SKELETON / CURATED / "config.cfg")
    # The published config would download weights and read label files.
    config["initialize"].update(components={}, lookups=None)
    if context.dry_run:
        model = config["components"]["transformer"]["model"]
        model.update(TINY, hidden_width=TINY_WIDTH, intermediate_width=TINY_WIDTH)
    return config


def _curated(context: Context, config: Config) -> Language:
    config["components"]["transformer"]["model"].update(_precision(context))
    fix_random_seed(0)
    nlp = load_model_from_config(config)
    saved = srsly.read_msgpack(context.data.folder / SKELETON / PIECES)
    piece_attrs(nlp)["byte_bpe_processor"] = ByteBPEProcessor(saved["vocab"], saved["merges"])
    return nlp


def piece_attrs(nlp: Language) -> dict[str, ByteBPEProcessor]:
    return nlp.get_pipe("transformer").model.get_ref("piece_encoder").attrs


def _labelled(context: Context, nlp: Language) -> list[Example]:
    return list(map(example_of, islice(context.data.docs("dev", nlp.vocab), N_LABELLED_DOCS)))


def _initialize_heads(nlp: Language, examples: list[Example]) -> None:
    """The transformer sees one word."""
    nlp.get_pipe("transformer").initialize(lambda: [example_of(nlp.make_doc("a"))], nlp=nlp)
    nlp._link_components()
    fix_random_seed(0)
    for name in HEADS:
        nlp.get_pipe(name).initialize(lambda: examples, nlp=nlp)


def _precision(context: Context) -> dict[str, object]:
    """With its usual first scale, stock would overflow in the few timed steps, and skip their updates."""
    if context.side.name != "mixed" or not context.on_card:
        return {"mixed_precision": False}
    return {"mixed_precision": True, "grad_scaler_config": {"init_scale": 1.0}}
