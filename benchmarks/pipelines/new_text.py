"""Whole pipelines on text that they have not seen, as users run them. Exits with 1 on a missed bar.

Each pass gets a freshly loaded pipeline, so the filling of every cache is on the clock. Threads and the
garbage collector are left as they are. Only the kernels are compiled beforehand.
"""

import argparse
import gc
import json
import lzma
import re
import sys
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any

import spacy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from thinc.api import use_ops

import ops_plugin

from .. import results
from ..corpus import add_corpus_argument, add_texts_argument, read_docs
from ..results import Row
from .contest import Contest, row
from .left_out_models import character_tagger_pipeline, span_finder_pipeline
from .rules import entity_patterns

MICRO = 1e6
# Stock is slow and steady, so it gets one pass. The plugin's figure is the median of this many.
OUR_PASSES = 3
HOST_COMPONENTS = "attribute_ruler", "lemmatizer", "entity_ruler"
COMPARED = [
    "ORTH",
    "NORM",
    "TAG",
    "POS",
    "MORPH",
    "LEMMA",
    "HEAD",
    "DEP",
    "SENT_START",
    "ENT_IOB",
    "ENT_TYPE",
]


def read_texts(path: Path) -> list[str]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def sentences_in(texts: Iterable[str]) -> list[str]:
    """Those of about 15 to 25 tokens."""
    found = (sentence for text in texts for sentence in re.split(r"(?<=[.?!]) ", text))
    return [sentence for sentence in found if 14 <= len(sentence.split()) <= 22]


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.contest = args, Contest(args.corpus, args.pipeline, args.dry_run or args.cpu)

    @cached_property
    def _counted_texts(self) -> list[tuple[str, int]]:
        texts = read_texts(self.args.texts)
        with use_ops("cpu"):
            nlp = ops_plugin.accelerate(spacy.blank(spacy.load(self.args.pipeline).lang))
        return [(text, len(nlp.make_doc(text))) for text in texts]

    def texts(self, n_words: int) -> tuple[list[str], int]:
        """The first texts, with about this many words, and their exact number."""
        texts, total = [], 0
        for text, count in self._counted_texts:
            if total >= (n_words // 500 if self.args.dry_run else n_words):
                break
            texts.append(text)
            total += count
        return texts, total

    @contextmanager
    def fresh(self, side: str, build: Callable[[], Language] | None = None) -> Iterator[Language]:
        # What the last pass left behind is not this one's to collect.
        gc.collect()
        with self.contest.on(side):
            nlp = (build or partial(spacy.load, self.args.pipeline))()
            yield ops_plugin.accelerate(nlp) if side == "ours" else nlp

    def time(self, work: Callable[[], object]) -> float:
        self.contest.wait()
        start = time.perf_counter()
        work()
        self.contest.wait()
        return time.perf_counter() - start

    def passes(self, measure: Callable[[str], Sequence[float]]) -> list[dict[str, float]]:
        """Each of the figures that `measure` gives, for each side."""
        stock, ours = measure("stock"), [measure("ours") for _ in range(OUR_PASSES)]
        return [{"ours": median(each), "stock": value} for value, *each in zip(stock, *ours, strict=True)]


def drain(docs: Iterable[Doc]) -> None:
    deque(docs, maxlen=0)


def compile_kernels(bench: Bench) -> None:
    for side in ("ours", "stock"):
        with bench.fresh(side) as nlp:
            drain(nlp.pipe(bench.texts(40_000)[0]))


def whole(bench: Bench) -> Iterator[Row]:
    (new, n_new), (seen, n_seen) = bench.texts(760_000), bench.texts(160_000)

    def measure(side: str) -> list[float]:
        with bench.fresh(side) as nlp:
            return [bench.time(lambda texts=texts: drain(nlp.pipe(texts))) for texts in (new, seen)]

    on_new, on_seen = bench.passes(measure)
    yield row("whole/new text", "µs a word", on_new, MICRO / n_new, stock=7)
    yield row("whole/text that it has seen", "µs a word", on_seen, MICRO / n_seen, stock=10)


def web(bench: Bench) -> Iterator[Row]:
    docs = list(read_docs(bench.args.corpus / "train.spacy"))[: 4 if bench.args.dry_run else None]
    texts, annotated = [doc.text for doc in docs], {}

    def measure(side: str) -> list[float]:
        with bench.fresh(side) as nlp:
            found = annotated[side] = []
            return [bench.time(lambda: found.extend(doc.to_array(COMPARED) for doc in nlp.pipe(texts)))]

    (seconds,) = bench.passes(measure)
    n_words = sum(map(len, annotated["stock"]))
    pairs = zip(annotated["ours"], annotated["stock"], strict=True)
    n_different = sum(int((a != b).any(axis=1).sum()) if a.shape == b.shape else len(b) for a, b in pairs)
    yield row("whole/new web text", "µs a word", seconds, MICRO / n_words) | {
        "words": n_words,
        "differ": n_different,
    }


def with_rulers(bench: Bench) -> Iterator[Row]:
    texts, n_words = bench.texts(200_000)
    # The patterns come from later texts, so that adding them teaches the tokenizer none of these.
    patterns = entity_patterns(bench.texts(400_000)[0][len(texts) :], 5000, 100)

    def build() -> Language:
        nlp = spacy.load(bench.args.pipeline)
        nlp.add_pipe("sentencizer", first=True)
        ruler: Any = nlp.add_pipe("entity_ruler", before="ner")
        with nlp.select_pipes(enable=[]):
            ruler.add_patterns(patterns)
        return nlp

    def measure(side: str) -> list[float]:
        with bench.fresh(side, build) as nlp:
            return [bench.time(lambda: drain(nlp.pipe(texts)))]

    yield row(
        "whole/new text, with a sentencizer and an entity ruler",
        "µs a word",
        *bench.passes(measure),
        MICRO / n_words,
        stock=5,
    )


def per_component(bench: Bench) -> Iterator[Row]:
    texts, n_words = bench.texts(200_000)
    names = ["tokenizer"]

    def measure(side: str) -> list[float]:
        with bench.fresh(side) as nlp:
            docs: list[Doc] = []
            seconds = [bench.time(lambda: docs.extend(map(nlp.make_doc, texts)))]
            names[1:] = nlp.pipe_names
            for _, component in nlp.pipeline:
                seconds.append(bench.time(partial(drain, component.pipe(docs, batch_size=nlp.batch_size))))
            return seconds

    for place, seconds in enumerate(bench.passes(measure)):
        yield row(f"component/{place + 1}. {names[place]}", "µs a word", seconds, MICRO / n_words)


def one_sentence(bench: Bench) -> Iterator[Row]:
    sentences = sentences_in(bench.texts(760_000)[0])[:350]

    def measure(side: str) -> list[float]:
        with bench.fresh(side) as nlp:
            return [median(bench.time(partial(nlp, sentence)) for sentence in sentences)]

    yield row("whole/a new sentence per call", "ms", *bench.passes(measure), 1e3)


def left_out_models(bench: Bench) -> Iterator[Row]:
    gold = list(read_docs(bench.args.corpus / "dev.spacy"))[:200]
    texts, _ = bench.texts(5000)
    unlabelled = list(spacy.blank("en").pipe(texts))
    for name, build, bar in (
        ("span_finder", partial(span_finder_pipeline, unlabelled), 20),
        ("a tagger on CharacterEmbed", partial(character_tagger_pipeline, gold), 4),
    ):
        seconds = {}
        for side in ("ours", "stock"):
            with bench.fresh(side, build) as nlp:
                seconds[side] = median(
                    [bench.time(lambda nlp=nlp: drain(nlp.pipe(texts))) for _ in range(6)][1:]
                )
        yield row(f"whole/{name}, 5,000 seen words", "ms", seconds, 1e3, stock=bar)


def host(bench: Bench) -> Iterator[Row]:
    """On the CPU, whatever else runs on a card."""
    texts, n_words = bench.texts(125_000)
    patterns = entity_patterns(texts, 20, 5)
    with use_ops("cpu") if bench.args.cpu else bench.contest.on("ours"):
        source = spacy.load(bench.args.pipeline, exclude=["ner", *HOST_COMPONENTS])
        parsed = DocBin(docs=(source if bench.args.cpu else ops_plugin.accelerate(source)).pipe(texts))

    def measure(side: str) -> list[float]:
        with use_ops("cpu"):
            nlp = spacy.load(bench.args.pipeline, exclude=["ner", *source.component_names])
            ruler: Any = nlp.add_pipe("entity_ruler")
            with nlp.select_pipes(enable=[]):
                ruler.add_patterns(patterns)
            if side == "ours":
                ops_plugin.accelerate(nlp)
            tokenizing = bench.time(lambda: drain(map(nlp.make_doc, texts)))
            docs = list(parsed.get_docs(nlp.vocab))
            return [tokenizing, bench.time(lambda: drain(nlp.pipe(docs)))]

    tokenizer, rules = bench.passes(measure)
    name = f"host/{source.lang}_{source.meta['name']}"
    yield row(
        f"{name}: rulers and lemmatizer",
        "µs a word",
        rules,
        MICRO / n_words,
        **({"stock": 5} if source.lang == "en" else {}),
    )
    yield row(f"{name}: tokenizer", "µs a word", tokenizer, MICRO / n_words)


def host_scaling(bench: Bench) -> Iterator[Row]:
    """The tokenizer, a sentencizer and an entity ruler against themselves."""
    texts, more_texts = bench.texts(70_000)[0], bench.texts(700_000)[0]

    def cost(texts: Sequence[str], n_patterns: int) -> tuple[float, float]:
        def work() -> Callable[[], None]:
            nlp = spacy.blank("en")
            nlp.add_pipe("sentencizer")
            ruler: Any = nlp.add_pipe("entity_ruler")
            ruler.add_patterns(entity_patterns(more_texts, 50 * n_patterns, n_patterns))
            return partial(drain, ops_plugin.accelerate(nlp).pipe(texts, batch_size=256))

        seconds, traced = median(bench.time(work()) for _ in range(OUR_PASSES)), work()
        tracemalloc.start()
        traced()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        return seconds, peak

    usual = cost(texts, 100)
    for name, tenfold in (("text", cost(more_texts, 100)), ("patterns", cost(texts, 1000))):
        for i, (what, unit) in enumerate([("time", "s"), ("memory", "MiB")]):
            values = {"ours": tenfold[i], "usual": usual[i]}
            yield row(f"scale/rules on the host, ten times the {name}, {what}", unit, values, usual=0.1)


JOBS = {
    job.__name__: job
    for job in (whole, web, with_rulers, per_component, one_sentence, left_out_models, host, host_scaling)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pipelines.new_text", description=__doc__)
    add_texts_argument(parser)
    add_corpus_argument(parser)
    parser.add_argument("pipeline", help="en_core_web_sm, or a folder that holds it")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the jobs: {', '.join(JOBS)}")
    parser.add_argument("--cpu", action="store_true", help="only the jobs that need no card")
    results.add_arguments(parser)
    args = parser.parse_args()
    bench, run = Bench(args), results.describe_run(on_gpu=not (args.dry_run or args.cpu))
    if not args.cpu:
        compile_kernels(bench)
    rows = []
    for name, job in JOBS.items():
        if re.search(args.only, name) and (name.startswith("host") or not args.cpu):
            for found in job(bench):
                print(json.dumps(found, ensure_ascii=False), flush=True)
                rows.append(found)
                if not args.dry_run:
                    results.save("pipelines", args.out, run, [found])
    return int(not args.dry_run and not all(found["met"] for found in rows))


if __name__ == "__main__":
    sys.exit(main())
