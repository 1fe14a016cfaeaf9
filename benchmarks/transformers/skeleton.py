"""A skeleton is a folder with en_core_web_trf and roberta-base, less their transformers' weights."""

import argparse
import shutil
from pathlib import Path

import srsly
from curated_tokenizers import ByteBPEProcessor
from spacy.language import Language
from transformers import AutoConfig, AutoTokenizer

# These are the skeleton's parts. The biases of the heads are written last.
CURATED, ROBERTA, PIECES, BIASES = "en_core_web_trf", "roberta-base", "pieces.msgpack", "biases.json"


def skeleton_folder(argument: str) -> Path:
    if not Path(argument, BIASES).is_file():
        raise argparse.ArgumentTypeError(f"{argument} was not written by benchmarks.transformers.prepare")
    return Path(argument).resolve()


def _piece_attrs(nlp: Language) -> dict[str, ByteBPEProcessor]:
    return nlp.get_pipe("transformer").model.get_ref("piece_encoder").attrs


def load_pieces(nlp: Language, skeleton: Path) -> None:
    saved = srsly.read_msgpack(skeleton / PIECES)
    _piece_attrs(nlp)["byte_bpe_processor"] = ByteBPEProcessor(saved["vocab"], saved["merges"])


def write_models(nlp: Language, roberta: str, skeleton: Path) -> None:
    def weights(folder: str, _names: list[str]) -> list[str]:
        return ["model"] if Path(folder) == nlp.path / "transformer" else []

    shutil.copytree(nlp.path, skeleton / CURATED, ignore=weights, dirs_exist_ok=True)
    AutoConfig.from_pretrained(roberta).save_pretrained(skeleton / ROBERTA)
    AutoTokenizer.from_pretrained(roberta).save_pretrained(skeleton / ROBERTA)
    processor = _piece_attrs(nlp)["byte_bpe_processor"]
    srsly.write_msgpack(skeleton / PIECES, {"vocab": processor.vocab, "merges": processor.merges})
