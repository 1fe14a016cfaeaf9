"""The pipelines that are timed. Their random weights are drawn on the CPU, so every side gets the same."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import spacy
from spacy.cli.init_config import init_config
from spacy.language import Language
from spacy.training import Example
from spacy.util import load_config, load_model_from_config
from spacy_transformers.data_classes import HFObjects
from thinc.api import Config, fix_random_seed, get_torch_default_device
from transformers import AutoConfig, AutoModel, AutoTokenizer

from ..corpus import read_docs
from .heads import HEADS, randomize, steer
from .inputs import example_of
from .sides import Side
from .skeleton import CURATED, ROBERTA, load_pieces

# Random heads take their labels from this many docs of the corpus.
N_LABELLED_DOCS = 150
TINY = {"num_hidden_layers": 1, "num_attention_heads": 2}
TINY_WIDTH = 16


def quickstart_config(transformer: str, heads: list[str]) -> Config:
    """What `spacy init config --gpu` writes."""
    config = init_config(lang="en", pipeline=heads, optimize="efficiency", gpu=True, silent=True)
    config["components"]["transformer"]["model"]["name"] = transformer
    return config


@dataclass(frozen=True)
class Pipelines:
    """`real` is the real en_core_web_trf, if it is to be used. A dry run has tiny networks instead."""

    skeleton: Path
    corpus: Path
    biases: dict[str, dict[str, float]] = field(default_factory=dict)
    real: str | None = None
    dry_run: bool = False

    def en_core_web_trf(self, side: Side) -> Language:
        if self.real:
            nlp = spacy.load(self.real, config={"components": {"transformer": {"model": _precision(side)}}})
            return side.accelerate(nlp)
        nlp = self._curated(side, self._curated_config())
        if self.dry_run:
            _initialize_heads(nlp, self._labelled(nlp))
            randomize(nlp)
        nlp.from_disk(self.skeleton / CURATED, exclude=["transformer", *(HEADS if self.dry_run else [])])
        steer(nlp, self.biases.get(CURATED, {}))
        return side.accelerate(nlp)

    def trainable(self, side: Side, examples_for: Callable[[Language], list[Example]]) -> Language:
        """en_core_web_trf's transformer and optimizer, under new heads that know those examples' labels."""
        config = self._curated_config()
        config["nlp"]["pipeline"] = ["transformer", *HEADS]
        config["training"]["optimizer"]["learn_rate"] = 5e-5
        nlp = self._curated(side, config)
        if self.real:
            folder = spacy.load(self.real, exclude=["transformer", *HEADS]).path
            nlp.get_pipe("transformer").from_disk(folder / "transformer", exclude=["vocab"])
        _initialize_heads(side.accelerate(nlp), self._labelled(nlp) + examples_for(nlp))
        return nlp

    def roberta(self, side: Side) -> Language:
        """spacy-transformers with RoBERTa-base, under random heads."""
        folder = str(self.skeleton / ROBERTA)
        config = quickstart_config(folder, HEADS)
        config["components"]["transformer"]["model"].update(_precision(side))
        nlp = load_model_from_config(config, auto_fill=True)
        sizes = {**TINY, "hidden_size": TINY_WIDTH, "intermediate_size": TINY_WIDTH} if self.dry_run else {}
        fix_random_seed(0)
        module = AutoModel.from_config(AutoConfig.from_pretrained(folder, **sizes))
        parts = HFObjects(AutoTokenizer.from_pretrained(folder), module.to(get_torch_default_device()), None)
        model = nlp.get_pipe("transformer").model
        model.attrs["set_transformer"](model, parts)
        _initialize_heads(nlp, self._labelled(nlp))
        randomize(nlp)
        steer(nlp, self.biases.get(ROBERTA, {}))
        return side.accelerate(nlp)

    def _curated_config(self) -> Config:
        config = load_config(self.skeleton / CURATED / "config.cfg")
        # The published config would download weights and read label files.
        config["initialize"].update(components={}, lookups=None)
        if self.dry_run:
            model = config["components"]["transformer"]["model"]
            model.update(TINY, hidden_width=TINY_WIDTH, intermediate_width=TINY_WIDTH)
        return config

    def _curated(self, side: Side, config: Config) -> Language:
        config["components"]["transformer"]["model"].update(_precision(side))
        fix_random_seed(0)
        nlp = load_model_from_config(config)
        load_pieces(nlp, self.skeleton)
        return nlp

    def _labelled(self, nlp: Language) -> list[Example]:
        return list(map(example_of, islice(read_docs(self.corpus / "dev.spacy", nlp.vocab), N_LABELLED_DOCS)))


def _initialize_heads(nlp: Language, examples: list[Example]) -> None:
    """The transformer sees one word."""
    nlp.get_pipe("transformer").initialize(lambda: [example_of(nlp.make_doc("a"))], nlp=nlp)
    nlp._link_components()
    fix_random_seed(0)
    for name in HEADS:
        nlp.get_pipe(name).initialize(lambda: examples, nlp=nlp)


def _precision(side: Side) -> dict[str, object]:
    """With its usual first scale, stock would overflow in the few timed steps, and skip their updates."""
    if not side.has_mixed_precision:
        return {"mixed_precision": False}
    return {"mixed_precision": True, "grad_scaler_config": {"init_scale": 1.0}}
