"""The plugin's answers beside stock's, with real weights on the CPU. Exits with 1 on an error or a miss."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .. import results
from ..corpus import add_texts_argument
from ..pipelines.new_text import read_texts
from ..results import Row
from . import hugging_face
from .annotations import Comparison
from .inputs import first_texts, shortened
from .outputs import PRECISIONS

N_WORDS, N_HUGGING_FACE_WORDS = 25_000, 300


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transformers.accuracy", description=__doc__)
    add_texts_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_trf, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the precisions and the models' names")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keep stock's trf_data here for later runs")
    results.add_arguments(parser)
    args = parser.parse_args()
    texts = shortened(read_texts(args.texts)[:2]) if args.dry_run else read_texts(args.texts)
    comparison = Comparison(args.pipeline, first_texts(texts, N_WORDS), args.cache)
    # The first text has several spans, and the others are padded to the longest of their batch.
    sample = [" ".join(first_texts(texts, N_HUGGING_FACE_WORDS).strings), texts[-1], *shortened(texts[-2:])]
    jobs: dict[str, Callable[[], Row]] = {name: partial(comparison.row, name) for name in PRECISIONS}
    jobs |= {name: partial(hugging_face.compare, name, sample) for name in hugging_face.MODELS}
    run, has_failed = results.describe_run(on_gpu=False), False
    for name in results.matching(parser, args.only, jobs):
        try:
            found = jobs[name]()
        except Exception:
            # The other jobs may still work.
            traceback.print_exc()
            has_failed = True
            continue
        print(json.dumps(found), flush=True)
        if not args.dry_run:
            results.save("transformer_accuracy", args.out, run, [found])
            has_failed |= not found.get("met", True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
