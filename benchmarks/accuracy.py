"""Check that a trained pipeline gives the CPU's annotations on the dev text. Exits with 1 if it does not."""

import argparse
import json
import sys
from collections.abc import Iterator

import spacy
from spacy.training import Example

import ops_plugin
from ops_plugin.cli.agreement import collect_annotations, measure_agreement

from . import results
from .corpus import add_corpus_argument, read_docs
from .results import Row

MIN_AGREEMENT = 0.999
KINDS = ("Tags", "Arcs", "Entities")
DRY_RUN_DOCS = 2


def annotate(args: argparse.Namespace, hooks: dict) -> tuple[list, float]:
    """The annotations, and the tags' accuracy against the corpus."""
    try:
        nlp = spacy.load(args.pipeline, config={"nlp": hooks})
        gold = list(read_docs(args.corpus / "dev.spacy", nlp.vocab))[: DRY_RUN_DOCS if args.dry_run else None]
        docs = list(nlp.pipe(doc.text for doc in gold))
    finally:
        ops_plugin.deactivate()
    scores = spacy.scorer.Scorer.score_token_attr(map(Example, docs, gold), "tag")
    return list(map(collect_annotations, docs)), round(100 * scores["tag_acc"], 3)


def agreement(args: argparse.Namespace) -> Iterator[Row]:
    on_cpu, cpu_score = annotate(args, {})
    activate = {"@callbacks": "ops_plugin.activate.v1", "device": "emulator" if args.dry_run else "gpu"}
    for name, precision in (("activate", None), ("accelerate", "float32"), ("accelerate, tf32", "tf32")):
        accelerate = precision and {"@callbacks": "ops_plugin.accelerate.v1", "precision": precision}
        ours, score = annotate(args, {"before_creation": activate, "after_pipeline_creation": accelerate})
        found = measure_agreement(on_cpu, ours)
        counts = {kind: [found[kind].same, found[kind].total] for kind in KINDS}
        # TF32 promises no agreement, so it has no bar.
        met = precision == "tf32" or all(same >= MIN_AGREEMENT * total for same, total in counts.values())
        yield {"name": name, "counts": counts, "tag_acc": [score, cpu_score], "met": met}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add_corpus_argument(parser)
    parser.add_argument("pipeline", help="one with a tagger, a parser and an entity recognizer")
    results.add_arguments(parser)
    args = parser.parse_args()
    rows = list(agreement(args))
    print(*map(json.dumps, rows), sep="\n")
    if not args.dry_run:
        results.save("accuracy", args.out, results.describe_run(), rows)
    return int(not all(row["met"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
