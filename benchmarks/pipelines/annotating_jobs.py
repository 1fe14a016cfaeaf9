"""Annotating with a trained pipeline."""

import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

from spacy.language import Language

from ..corpus import read_docs
from .contest import REPEATS, Contest, Job, Turn, repeated, row

BATCH_SIZE = 256
MICRO, MILLI = 1e6, 1e3
SENTENCE = (
    "The committee met in London on Tuesday to discuss the plan, and it will meet again early next year."
)


def _paragraphs(contest: Contest, count: int) -> list[str]:
    return [doc.text for doc in islice(read_docs(contest.corpus / "train.spacy"), contest.sized(count))]


def _sentences(contest: Contest, count: int) -> list[str]:
    docs = read_docs(contest.corpus / "train.spacy")
    return list(islice((sentence.text for doc in docs for sentence in doc.sents), contest.sized(count)))


def _texts_of(contest: Contest, sizes: Sequence[int]) -> list[str]:
    """Texts of about these many words."""
    sentences = cycle(sentence for doc in read_docs(contest.corpus / "train.spacy") for sentence in doc.sents)
    texts = []
    for size in sizes[: contest.sized(len(sizes))]:
        parts, words = [], 0
        while words < contest.sized(size):
            parts.append(next(sentences))
            words += len(parts[-1])
        texts.append(" ".join(part.text for part in parts))
    return texts


def _count(nlp: Language, texts: Sequence[str]) -> int:
    return sum(len(nlp.make_doc(text)) for text in texts)


def _components(
    nlp: Language,
    texts: Sequence[str],
    timed: Sequence[str],
    before: Sequence[str] = (),
    batch_size: int = BATCH_SIZE,
) -> Turn:
    def through(names: Sequence[str], docs: Any) -> list:
        for name in names:
            docs = nlp.get_pipe(name).pipe(docs, batch_size=batch_size)
        return list(docs)

    return lambda: partial(through, timed, through(before, map(nlp.make_doc, texts)))


def _whole(nlp: Language, texts: Sequence[str], batch_size: int = BATCH_SIZE) -> Turn:
    return lambda: lambda: deque(nlp.pipe(texts, batch_size=batch_size), maxlen=0)


def components(contest: Contest) -> Job:
    sides = {side: contest.load(side) for side in ("ours", "stock")}
    texts = {"paragraphs": _paragraphs(contest, 512), "sentences": _sentences(contest, 2048)}
    cases = []
    for name, timed, before, bars in (
        ("tok2vec + tagger", ["tok2vec", "tagger"], [], {"paragraphs": 5, "sentences": 10}),
        ("NER", ["ner"], [], {"paragraphs": 8, "sentences": 5}),
        ("parser", ["parser"], ["tok2vec"], {"paragraphs": 8}),
    ):
        for kind, bar in bars.items():
            turns = {side: _components(nlp, texts[kind], timed, before) for side, nlp in sides.items()}
            contest.seconds(turns, 1)
            cases.append((f"{name}, {kind}", turns, _count(sides["ours"], texts[kind]), bar))
    yield None
    for name, turns, words, bar in cases:
        yield row(f"annotate/{name}", "µs a word", contest.seconds(turns, 5), MICRO / words, stock=bar)


def whole(contest: Contest) -> Job:
    sides = {side: contest.load(side) for side in ("ours", "stock", "cpu")}
    paragraphs, sentences = _paragraphs(contest, 256), _sentences(contest, 2000)
    on_gpu = {side: _whole(sides[side], paragraphs) for side in ("ours", "stock")}
    short = {side: _whole(nlp, sentences) for side, nlp in sides.items()}
    single = {side: lambda nlp=nlp: repeated(partial(nlp, SENTENCE)) for side, nlp in sides.items()}
    for turns in (on_gpu, short, single):
        contest.seconds(turns, 1)
    scales = [MICRO / _count(sides["ours"], texts) for texts in (paragraphs, sentences)]
    yield None
    yield row(
        "annotate/whole pipeline, paragraphs", "µs a word", contest.seconds(on_gpu, 3), scales[0], stock=1.4
    )
    yield row("annotate/whole pipeline, sentences", "µs a word", contest.seconds(short, 1), scales[1], cpu=1)
    yield row(
        "annotate/whole pipeline, a sentence per call",
        "ms",
        contest.seconds(single, 7),
        MILLI / REPEATS,
        cpu=2,
    )
    yield row("memory/annotating paragraphs", "MiB", contest.mebibytes(on_gpu), stock=1)


def long_text(contest: Contest) -> Job:
    sides = {side: contest.load(side) for side in ("ours", "stock")}
    (text,), seconds, sizes = _texts_of(contest, [100_000]), {}, {}
    contest.seconds({side: _whole(nlp, [text[:20_000]]) for side, nlp in sides.items()}, 1)
    yield None
    for side, nlp in sides.items():
        with contest.pool(512 * 2**20 if side == "ours" else 0) as size:
            seconds |= contest.seconds({side: _whole(nlp, [text])}, 1)
            sizes[side] = size()
    yield row("annotate/one text of 100,000 words, ours in 512 MiB", "s", seconds, stock=1)
    yield row("memory/one text of 100,000 words", "MiB", sizes, stock=1)


def scaling(contest: Contest) -> Job:
    """Ours against itself. The tenfold rows time the components that have a model, on tokenized docs."""
    nlp = contest.load("ours")
    names = [name for name, pipe in nlp.pipeline if getattr(pipe, "model", None)]
    usual, joined = _paragraphs(contest, 256), lambda text: " ".join([text] * 10)
    tenfold = {
        "ours, ten times the batch": _components(nlp, usual * 10, names, batch_size=10 * BATCH_SIZE),
        "ours, ten times the text length": _components(nlp, list(map(joined, usual)), names),
    }
    batches = {"ours": _components(nlp, usual, names), **tenfold}
    shapes = {
        "ours": _whole(nlp, _texts_of(contest, [10_000, *[500] * 99])),
        "ours, even": _whole(nlp, _texts_of(contest, [595] * 100)),
    }
    for turns in (batches, shapes):
        contest.seconds(turns, 1)
    yield None
    measured = ("time", "s", contest.seconds(batches, 5)), ("memory", "MiB", contest.mebibytes(batches))
    for side in tenfold:
        for what, unit, values in measured:
            name = f"scale/{side.removeprefix('ours, ')}, {what}"
            yield row(name, unit, {"ours": values[side], "usual": values["ours"]}, usual=0.1)
    uneven, even = contest.seconds(shapes, 3).values()
    yield row("scale/99 texts of 500 words and one of 10,000", "s", {"ours": uneven, "even": even}, even=0.8)


def first_result(contest: Contest, cache: str, limit: float) -> Job:
    with tempfile.TemporaryDirectory() as folder:
        if not contest.dry_run:
            os.environ.update(CUDA_OPS_CACHE_DIR=folder, CUPY_CACHE_DIR=folder)
            if cache == "full":
                command = [sys.executable, "-m", "ops_plugin.cli", "doctor", "--warm", contest.pipeline]
                subprocess.run(command, check=True, capture_output=True)
        nlp = contest.load("ours")
        yield None
        seconds = contest.seconds({"ours": lambda: partial(nlp, SENTENCE)}, 1)
    yield row(f"start/first result, {cache} kernel cache", "s", {**seconds, "limit": limit}, limit=1)


JOBS = {
    "components": components,
    "whole": whole,
    "long_text": long_text,
    "scaling": scaling,
    "first_empty": partial(first_result, cache="empty", limit=5),
    "first_full": partial(first_result, cache="full", limit=0.5),
}
