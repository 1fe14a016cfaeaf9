"""How far spacy-transformers' outputs on the emulator lie from stock's, with real weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from spacy.tokens import Doc
from spacy.util import load_model_from_config
from thinc.api import Ops, fix_random_seed
from thinc.types import Floats2d

from ..results import Row
from .outputs import MOST_FLOAT32_ERROR, relative_error
from .pipelines import quickstart_config
from .sides import Side

MODELS = "FacebookAI/roberta-base", "google-bert/bert-base-cased", "distilbert/distilbert-base-uncased"


class Output(NamedTuple):
    """What one doc got. `pieces` has the wordpieces and their alignment, which must not differ at all."""

    pieces: list[list[object]]
    hidden: Floats2d
    pooled: Floats2d


def _output_of(doc: Doc, pooled: Floats2d, ops: Ops) -> Output:
    data = doc._.trf_data
    wordpieces, hidden = data.wordpieces, data.model_output.last_hidden_state
    arrays = wordpieces.input_ids, wordpieces.attention_mask, data.align.dataXd, data.align.lengths
    pieces = [wordpieces.strings, list(wordpieces.lengths), *(array.tolist() for array in arrays)]
    # The rows of padding mean nothing, and are not the same as stock's.
    is_piece = numpy.array(wordpieces.attention_mask.tolist(), dtype=bool)
    return Output(pieces, ops.to_numpy(hidden)[is_piece], ops.to_numpy(pooled))


def _outputs(side: Side, name: str, texts: Sequence[str]) -> list[Output]:
    with side.active():
        # RoBERTa's checkpoint has no pooler, so Hugging Face draws its weights.
        fix_random_seed(0)
        nlp = load_model_from_config(quickstart_config(name, ["tagger"]), auto_fill=True)
        tagger = nlp.get_pipe("tagger")
        tagger.add_label("NN")
        nlp.initialize()
        side.accelerate(nlp)
        docs = list(nlp.pipe(texts, disable=["tagger"]))
        pooled = tagger.model.get_ref("tok2vec").predict(docs)
        return [_output_of(doc, rows, tagger.model.ops) for doc, rows in zip(docs, pooled, strict=True)]


def compare(name: str, texts: Sequence[str]) -> Row:
    stock, ours = (_outputs(Side(side, on_gpu=False), name, texts) for side in ("stock", "ours"))
    same_pieces = [each.pieces for each in ours] == [each.pieces for each in stock]
    errors = {
        "error": relative_error([each.hidden for each in ours], [each.hidden for each in stock]),
        "pooled_error": relative_error([each.pooled for each in ours], [each.pooled for each in stock]),
    }
    return {
        "name": f"hugging face/{name}",
        "words": sum(len(each.pooled) for each in stock),
        "same_pieces": same_pieces,
        **errors,
        "met": same_pieces and all(error <= MOST_FLOAT32_ERROR for error in errors.values()),
    }
