"""Write the skeleton from which the benchmark builds its pipelines. It takes a few megabytes, and no card."""

import argparse
from collections import defaultdict
from pathlib import Path

import spacy
import srsly

from ..corpus import add_corpus_argument, add_texts_argument
from ..pipelines.new_text import read_texts
from .heads import STEERED_MOVES, count_found, find_bias
from .inputs import first_texts
from .pipelines import Pipelines
from .sides import Side
from .skeleton import BIASES, CURATED, ROBERTA, write_models

N_WORDS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transformers.prepare", description=__doc__)
    add_texts_argument(parser)
    add_corpus_argument(parser)
    parser.add_argument("skeleton", type=Path, help="the folder to write")
    parser.add_argument("pipeline", help="en_core_web_trf, or a folder that holds it")
    parser.add_argument("--roberta", default="FacebookAI/roberta-base", help="its name, or its folder")
    args = parser.parse_args()
    real, texts = spacy.load(args.pipeline), first_texts(read_texts(args.texts), N_WORDS).strings
    write_models(real, args.roberta, args.skeleton)
    annotated = list(real.pipe(texts))
    pipelines, biases = Pipelines(args.skeleton, args.corpus), defaultdict(dict)
    for model, load in ((CURATED, pipelines.en_core_web_trf), (ROBERTA, pipelines.roberta)):
        nlp = load(Side("stock", on_gpu=False))
        encoded = list(nlp.get_pipe("transformer").pipe(map(nlp.make_doc, texts)))
        for name in STEERED_MOVES:
            wanted = count_found(name, annotated)
            biases[model][name], count = find_bias(nlp, name, encoded, wanted)
            print(f"{model}: {name} finds {count} spans, and {wanted} with the real weights", flush=True)
    srsly.write_json(args.skeleton / BIASES, biases)


if __name__ == "__main__":
    main()
