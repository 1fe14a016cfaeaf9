"""The corpus and the training configs that the pipeline benchmarks share."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import spacy
from spacy.cli.init_config import init_config
from spacy.pipeline.textcat import DEFAULT_SINGLE_TEXTCAT_MODEL
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab
from thinc.api import Config

REGISTRY_CFG = Path(__file__).parent.parent / "registry.cfg"
# Each with the score that judges it.
COMPONENTS = {
    "tagger": "tag_acc",
    "morphologizer": "morph_acc",
    "senter": "sents_f",
    "trainable_lemmatizer": "lemma_acc",
    "textcat": "cats_score",
    "spancat": "spans_sc_f",
    "ner": "ents_f",
    "parser": "dep_las",
}


def add_texts_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", type=Path, help="JSON Lines with a text field, perhaps compressed with xz")


def add_corpus_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", type=_corpus_folder, help="a folder with train.spacy and dev.spacy")


def _corpus_folder(argument: str) -> Path:
    for name in ("train.spacy", "dev.spacy"):
        if not Path(argument, name).is_file():
            raise argparse.ArgumentTypeError(f"{argument} has no {name}")
    return Path(argument).resolve()


def read_docs(path: Path, vocab: Vocab | None = None) -> Iterator[Doc]:
    return DocBin().from_disk(path).get_docs(spacy.blank("en").vocab if vocab is None else vocab)


def training_config(component: str, *others: str) -> Config:
    """spaCy's efficiency config. "wide_tagger" has width 256 and depth 8, and textcat is the ensemble."""
    name = component.removeprefix("wide_")
    config = init_config(lang="en", pipeline=[name, *others], optimize="efficiency", silent=True)
    if name != component:
        config["components"]["tok2vec"]["model"]["encode"].update(width=256, depth=8)
    if name == "textcat":
        ensemble = Config(DEFAULT_SINGLE_TEXTCAT_MODEL).copy()
        ensemble["tok2vec"]["embed"]["width"] = ensemble["tok2vec"]["encode"]["width"] = 96
        ensemble["tok2vec"]["encode"]["depth"] = 4
        config["components"]["textcat"]["model"] = dict(ensemble)
    return config


def with_registry_blocks(config: Config, device: str, precision: str) -> Config:
    """Paste registry.cfg in as a user does, deleting the null settings that its blocks replace."""
    blocks = REGISTRY_CFG.read_text()
    config = config.copy()
    for section, setting in re.findall(r"^\[(\w+)\.(\w+)\]", blocks, re.MULTILINE):
        config[section].pop(setting, None)
    config = Config().from_str(f"{config.to_str(interpolate=False)}\n\n{blocks}", interpolate=False)
    # "auto" would train on the CPU if the GPU were missing.
    config["nlp"]["before_creation"]["device"] = device
    config["nlp"]["after_pipeline_creation"]["precision"] = precision
    return config
