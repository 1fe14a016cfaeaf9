"""`nlp.pipe(n_process=...)` beside one accelerated process, on new text: the steady rate and the start-up.

Each pass gets a freshly loaded pipeline. Only the kernels are compiled beforehand.
"""

import argparse
import gc
import json
import time
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

import spacy
from spacy.language import Language
from spacy.tokens import Doc

import ops_plugin

from .. import results
from ..corpus import add_texts_argument
from ..results import Row
from .contest import row
from .new_text import read_texts

MICRO = 1e6
# With the default of 256, each of eight workers would get too few batches to reach a steady rate.
BATCH_SIZE = 64
# The parent hands out this many batches for each worker at once, so they may be done before the first doc.
EARLY_BATCHES = 2
WATCHED_WORDS = "government", "parliament"


class Case(NamedTuple):
    components: tuple[str, ...]
    n_texts: int
    worker_counts: tuple[int, ...]


CASES = {
    "plain": Case((), 5760, (2, 4, 8)),
    "with a slow component": Case(("find_misspellings",), 3072, (2, 8)),
}


@Language.component("find_misspellings")
def find_misspellings(doc: Doc) -> Doc:
    """Stands for a user's own component, which works token by token in Python."""
    doc.user_data["misspelt"] = [
        token.i
        for token in doc
        if any(0.8 < SequenceMatcher(None, token.lower_, word).ratio() < 1 for word in WATCHED_WORDS)
    ]
    return doc


class Timing(NamedTuple):
    """A whole call takes `overhead + per_word * words` seconds."""

    words: int
    per_word: float
    overhead: float


def time_pass(docs: Iterator[Doc], n_early: int = 0) -> Timing:
    """The rate is that of the docs after the first `n_early`. All other time is overhead."""
    start = time.perf_counter()
    early_words = sum(map(len, islice(docs, n_early)))
    steady_from = steady_until = time.perf_counter()
    steady_words = 0
    for doc in docs:
        steady_words += len(doc)
        steady_until = time.perf_counter()
    seconds, words = time.perf_counter() - start, early_words + steady_words
    per_word = (steady_until - steady_from) / steady_words
    return Timing(words, per_word, seconds - per_word * words)


def load(pipeline: str, components: Sequence[str] = ()) -> Language:
    nlp = spacy.load(pipeline)
    for name in components:
        nlp.add_pipe(name)
    # What the last pass left behind is not this one's to collect.
    gc.collect()
    return ops_plugin.accelerate(nlp)


def compile_kernels(pipeline: str, texts: list[str]) -> None:
    """The workers find them in the cache on disk."""
    nlp = load(pipeline)
    for batch_size in (BATCH_SIZE, nlp.batch_size):
        time_pass(nlp.pipe(texts[:batch_size], batch_size=batch_size))


def measure(name: str, case: Case, pipeline: str, texts: list[str], batch_size: int) -> Iterator[Row]:
    alone = time_pass(load(pipeline, case.components).pipe(texts))
    for n_process in case.worker_counts:
        docs = load(pipeline, case.components).pipe(texts, n_process=n_process, batch_size=batch_size)
        ours = time_pass(docs, EARLY_BATCHES * n_process * batch_size)
        values = {"ours": ours.per_word, "one process": alone.per_word}
        found = row(f"workers/{name}, {n_process} workers", "µs a word", values, MICRO)
        yield found | {"start_s": round(ours.overhead, 2), "words": ours.words}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipelines.workers", description=__doc__)
    add_texts_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_sm, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the cases: {', '.join(CASES)}")
    results.add_arguments(parser)
    args = parser.parse_args()
    cases = {name: CASES[name] for name in results.matching(parser, args.only, CASES)}
    texts, batch_size = read_texts(args.texts), BATCH_SIZE
    if args.dry_run:
        cases = {name: case._replace(n_texts=8, worker_counts=(2,)) for name, case in cases.items()}
        texts, batch_size = [text[:40] for text in texts[:8]], 1
    if len(texts) < (needed := max(case.n_texts for case in cases.values())):
        parser.error(f"{args.texts} has {len(texts):,} texts, and {needed:,} are needed")
    ops_plugin.activate("emulator" if args.dry_run else "gpu")
    run = results.describe_run(on_gpu=not args.dry_run)
    compile_kernels(args.pipeline, texts)
    for name, case in cases.items():
        for found in measure(name, case, args.pipeline, texts[: case.n_texts], batch_size):
            print(json.dumps(found, ensure_ascii=False), flush=True)
            if not args.dry_run:
                results.save("pipelines", args.out, run, [found])


if __name__ == "__main__":
    main()
