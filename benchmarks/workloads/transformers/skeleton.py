"""Writes the skeleton, from which the pipelines are built. It takes a few megabytes, and no card."""

import shutil
from collections import defaultdict
from pathlib import Path

import spacy
import srsly
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoConfig, AutoTokenizer, RobertaConfig, RobertaTokenizer

from ...data import Data
from ...sides import SIDES
from ...workload import Context
from . import models
from .heads import HEADS, STEERED_MOVES, count_found, find_bias
from .models import BIASES, CURATED, PIECES, ROBERTA, SKELETON, TINY_WIDTH

PUBLISHED_ROBERTA = "FacebookAI/roberta-base"
N_WORDS = 2000


def write_skeleton(pipeline: str, data: Data) -> None:
    real, folder = spacy.load(pipeline), data.folder / SKELETON

    def weights(parent: str, _names: list[str]) -> list[str]:
        return ["model"] if Path(parent) == real.path / "transformer" else []

    shutil.copytree(real.path, folder / CURATED, ignore=weights, dirs_exist_ok=True)
    AutoConfig.from_pretrained(PUBLISHED_ROBERTA).save_pretrained(folder / ROBERTA)
    AutoTokenizer.from_pretrained(PUBLISHED_ROBERTA).save_pretrained(folder / ROBERTA)
    processor = models.piece_attrs(real)["byte_bpe_processor"]
    srsly.write_msgpack(folder / PIECES, {"vocab": processor.vocab, "merges": processor.merges})
    # The search for the biases starts from heads that have none.
    srsly.write_json(folder / BIASES, {})
    texts, biases = data.texts(N_WORDS), defaultdict(dict)
    annotated = list(real.pipe(texts))
    for model, load in ((CURATED, models.en_core_web_trf), (ROBERTA, models.roberta)):
        nlp = load(Context(SIDES["cpu"], data, dry_run=False, has_card=False))
        encoded = list(nlp.get_pipe("transformer").pipe(map(nlp.make_doc, texts)))
        for name in STEERED_MOVES:
            wanted = count_found(name, annotated)
            biases[model][name], count = find_bias(nlp, name, encoded, wanted)
            print(f"{model}: {name} finds {count} spans, and {wanted} with the real weights", flush=True)
    srsly.write_json(folder / BIASES, biases)


def write_tiny_skeleton(data_folder: Path) -> None:
    """For dry runs. Each byte is a piece."""
    folder, package = data_folder / SKELETON, "spacy-curated-transformers"
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    RobertaConfig(vocab_size=len(vocab), max_position_embeddings=514).save_pretrained(folder / ROBERTA)
    RobertaTokenizer(vocab=vocab, merges=[], model_max_length=512).save_pretrained(folder / ROBERTA)
    srsly.write_msgpack(folder / PIECES, {"vocab": vocab, "merges": []})
    srsly.write_json(folder / BIASES, {})
    encoder = {
        "@architectures": f"{package}.RobertaTransformer.v1",
        "vocab_size": len(vocab),
        "piece_encoder": {"@architectures": f"{package}.ByteBpeEncoder.v1"},
        "with_spans": {"@architectures": f"{package}.WithStridedSpans.v1"},
        "hidden_width": TINY_WIDTH,
        "intermediate_width": TINY_WIDTH,
        **models.TINY,
    }
    listener = {
        "@architectures": f"{package}.LastTransformerLayerListener.v1",
        "width": TINY_WIDTH,
        "pooling": {"@layers": "reduce_mean.v1"},
    }
    nlp = spacy.blank("en")
    nlp.add_pipe("curated_transformer", "transformer", config={"model": encoder})
    for name in HEADS:
        model = {"tok2vec": listener} | ({} if name == "tagger" else {"use_upper": False})
        nlp.add_pipe(name, config={"model": model} | ({"min_action_freq": 1} if name == "parser" else {}))
    nlp.to_disk(folder / CURATED, exclude=nlp.pipe_names)
