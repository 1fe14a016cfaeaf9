"""Texts to tables, with `to_arrow` and `cuda-ops annotate`. Stock only makes docs."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean
from string import ascii_lowercase
from typing import NamedTuple

import pyarrow.dataset
from spacy.language import Language
from spacy.tokens import Doc

import ops_plugin
from ops_plugin.cli.passes import first_characters

from .. import checks
from ..data import ENGLISH
from ..workload import MICRO, Context, Figures, Timed, Verdict, Workload
from .annotating import CHECKED_CHARACTERS, DRY_RUN_WORDS, PER_WORD, SEEN, Annotating, loading
from .pipelines import ALL_WORDS

N_WORKERS, SEEN_WORDS = 8, 380_000
# 27 copies have over 20 million words.
N_GROWING_COPIES, N_GROWING_WORKERS, N_GROWING_SPELLINGS = 27, 4, 3
# A word is rare if the texts have it at most so often.
RARE, RARE_WHEN_GROWING = 2, 100
SAMPLE_SECONDS = 0.1
_WORD = re.compile(r"[A-Za-z]+")
_SUMMARY = re.compile(r"([\d,]+) words a second, after ([\d.,]+) s to start")

Cells = dict[str, list[list[object]]]


def cells_of_docs(nlp: Language, docs: Iterable[Doc]) -> Cells:
    docs = list(docs)
    names = {"words": "text", "offsets": "idx", "lemmas": "lemma_", "pos": "pos_", "tags": "tag_"}
    readers: dict[str, Callable[[Doc], list[object]]] = {
        **{column: lambda doc, name=name: [getattr(x, name) for x in doc] for column, name in names.items()},
        "spaces": lambda doc: [bool(token.whitespace_) for token in doc],
        "morphs": lambda doc: [str(token.morph) for token in doc],
        "deps": lambda doc: [token.dep_ for token in doc],
        "heads": lambda doc: [token.head.i for token in doc],
        "sents": lambda doc: [{"start": x.start_char, "end": x.end_char} for x in doc.sents],
        "ents": lambda doc: [
            {"start": x.start_char, "end": x.end_char, "label": x.label_, "text": x.text, "kb_id": x.kb_id_}
            for x in doc.ents
        ],
    }
    return {column: list(map(read, docs)) for column, read in readers.items()}


def same_cells(ours: Cells, reference: Cells) -> Verdict:
    """It counts the items of the cells, such as a token's tag or an entity.

    The last row is left out, since the reference has only the start of that text.
    """
    totals, differing = Counter[str](), Counter[str]()
    for column in ours.keys() & reference.keys():
        for cell, expected in zip(ours[column][:-1], reference[column][:-1], strict=True):
            is_by_token = column not in ("sents", "ents")
            items = [set(map(repr, enumerate(each) if is_by_token else each)) for each in (cell, expected)]
            totals[column] += len(items[0] | items[1])
            differing[column] += len(items[0] | items[1]) - len(items[0] & items[1])
    is_close = all(differing[column] <= (1 - checks.LEAST_AGREEMENT) * totals[column] for column in totals)
    note = f"{differing.total():,} of {totals.total():,} values in {len(totals)} columns differ"
    return Verdict(is_close and totals["ents"] + totals["heads"] > 0, note)


STOCK = Annotating(ALL_WORDS, 100_000, answer=cells_of_docs)


def texts_of(context: Context) -> list[str]:
    return context.data.texts(context.sized(ALL_WORDS, DRY_RUN_WORDS))


def load(context: Context) -> Language:
    return context.side.accelerate(loading(ENGLISH)(context))


def to_arrow(context: Context) -> Timed:
    if not context.side.is_plugin:
        return STOCK(context)
    texts, counts = texts_of(context), list[int]()
    seen = texts[: 1 + len(texts) * SEEN_WORDS // ALL_WORDS]
    if context.on_card and not context.is_warm:
        # A copy of the pipeline compiles the kernels, so that the timed one learns nothing from it.
        ops_plugin.to_arrow(load(context), seen)
    nlp, tables = load(context), []

    def annotate(part: list[str]) -> None:
        tables.append(ops_plugin.to_arrow(nlp, part))
        counts.append(sum(len(chunk.values) for chunk in tables[-1]["words"].chunks))

    if context.is_profiled:
        annotate(seen)
        return Timed([lambda: annotate(seen)], MICRO / counts[0])
    return Timed(
        [lambda: annotate(texts), lambda: annotate(seen)],
        answer=lambda: tables[0][: len(first_characters(texts, CHECKED_CHARACTERS))].to_pydict(),
        figures=lambda seconds: {
            name: MICRO * each / count
            for name, each, count in zip((PER_WORD, SEEN), seconds, counts, strict=True)
        },
    )


def copies(texts: list[str], n_copies: int, rare: int, n_spellings: int = 1) -> Iterator[str]:
    """The rare words are spelled anew so many times in each copy. The first spelling is the true one."""
    counts = Counter(word for text in texts for word in _WORD.findall(text))
    marked = [_WORD.sub(lambda word: word[0] + "\0" * (counts[word[0]] <= rare), text) for text in texts]
    endings = ["", *map("".join, product(ascii_lowercase, repeat=2))]
    for number, text in enumerate(marked * n_copies):
        yield text.replace("\0", endings[number * n_spellings // len(texts)])


class Sample(NamedTuple):
    host_mib: float
    gpu_mib: float
    busy_percent: float


class Command:
    """Runs `cuda-ops annotate`, and samples the machine from when the workers have started."""

    def __init__(self, context: Context, texts: Iterable[str], n_workers: int) -> None:
        self._context, folder = context, context.folder()
        with (folder / "texts.jsonl").open("w") as file:
            file.writelines(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(texts))
        self._output = folder / "table"
        self._arguments = [context.data.pipeline(ENGLISH), folder / "texts.jsonl", self._output]
        self._arguments += ["--workers", str(n_workers), "--device", "gpu" if context.on_card else "emulator"]
        self.samples: list[Sample] = []
        self.figures: Figures = {}

    def run(self) -> None:
        command = [sys.executable, "-m", "ops_plugin.cli", "annotate", *self._arguments]
        log = self._output.with_name("log")
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
            while process.poll() is None:
                # The first line of progress comes when the workers have started.
                if " rows\n" in log.read_text() and not (self._output / "_SUCCESS").exists():
                    self.samples.append(Sample(_host_mib(process.pid), *_card_use(self._context)))
                time.sleep(SAMPLE_SECONDS)
        summary = _SUMMARY.search(printed := log.read_text())
        if not summary or "with a cause" in printed or "died" in printed:
            raise RuntimeError(f"the command had trouble: {printed}")
        rate, start = (float(each.replace(",", "")) for each in summary.groups())
        self.figures = {PER_WORD: MICRO / rate, "s to start": start}

    def first_rows(self, n_rows: int) -> Cells:
        table = pyarrow.dataset.dataset(self._output)
        ids = table.to_table(columns=["id"])["id"].to_pylist()
        if ids != list(range(len(ids))):
            raise RuntimeError("the table has lost or doubled a row")
        return table.head(n_rows).to_pydict()


def _host_mib(pid: int) -> float:
    """What a process and its children hold."""
    n_pages = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        n_pages += int(fields[21]) if str(pid) in (path.parent.name, fields[1]) else 0
    return n_pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def _card_use(context: Context) -> tuple[float, float]:
    if not context.on_card:
        return 0, 0
    query = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=memory.used,utilization.gpu",
        "--format=csv,noheader,nounits",
    ]
    memory, busy = map(float, subprocess.check_output(query, text=True).split(","))
    return memory, busy


def with_workers(context: Context) -> Timed:
    if not context.side.is_plugin:
        return replace(STOCK, seen_words=0)(context)
    texts, n_workers = texts_of(context), context.sized(N_WORKERS, dry=1)
    if context.on_card and not context.is_warm:
        # This fills the cache of compiled kernels.
        ops_plugin.to_arrow(load(context), texts[: len(texts) // 4])
    command = Command(context, copies(texts, n_workers, RARE), n_workers)

    def figures(_: list[float]) -> Figures:
        busy = mean([sample.busy_percent for sample in command.samples] or [0])
        return command.figures | {"% of the time that the card is busy": busy}

    n_checked = len(first_characters(texts, CHECKED_CHARACTERS))
    return Timed([command.run], answer=lambda: command.first_rows(n_checked), figures=figures)


def growth(context: Context) -> Timed:
    texts = copies(texts_of(context), context.sized(N_GROWING_COPIES), RARE_WHEN_GROWING, N_GROWING_SPELLINGS)
    command = Command(context, texts, context.sized(N_GROWING_WORKERS, dry=1))

    def figures(_: list[float]) -> Figures:
        command.first_rows(1)
        found, samples = dict(command.figures), command.samples or [Sample(0, 0, 0)]
        halves = {"first": samples[: len(samples) // 2 + 1], "second": samples[len(samples) // 2 :]}
        for name, half in halves.items():
            found[f"host MiB, {name} half"] = max(sample.host_mib for sample in half)
            found[f"GPU MiB, {name} half"] = max(sample.gpu_mib for sample in half)
        return found

    return Timed([command.run], figures=figures)


WORKLOADS = [
    Workload("tables/to_arrow", PER_WORD, to_arrow, same_cells, passes=2, busy_sides=("ours",)),
    Workload(
        f"tables/annotate, {N_WORKERS} workers",
        PER_WORD,
        with_workers,
        same_cells,
        ("ours", "stock", "cores"),
    ),
    Workload("tables/20 million words", PER_WORD, growth, sides=("ours",)),
]
