"""Check on a real corpus that the plugin changes neither annotations nor what training reaches."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import spacy
from spacy.cli.init_config import init_config
from spacy.tokens import Doc, DocBin
from thinc.api import Config

import ops_plugin

from . import results
from .results import Row

REGISTRY_CFG = Path(__file__).parent.parent / "registry.cfg"
BACKENDS = {"gpu": "cuda", "emulator": "cuda-emulator"}
MIN_AGREEMENT = 0.999
MAX_POINTS_APART = 0.5
DRY_RUN_DOCS, DRY_RUN_STEPS = 2, 2

ANNOTATIONS: dict[str, Callable[[Doc], list[tuple]]] = {
    "tags": lambda doc: [(token.i, token.tag) for token in doc if token.tag],
    "arcs": lambda doc: [(token.i, token.head.i, token.dep) for token in doc if token.dep],
    "entities": lambda doc: [(span.start, span.end, span.label) for span in doc.ents],
}


def read_docs(path: Path) -> Iterator[Doc]:
    return DocBin().from_disk(path).get_docs(spacy.blank("en").vocab)


def agreement(pipeline: str, corpus: Path, device: str) -> list[Row]:
    texts = [doc.text for doc in read_docs(corpus / "dev.spacy")]
    on_cpu = list(spacy.load(pipeline).pipe(texts))
    callback = {"@callbacks": "ops_plugin.activate.v1", "device": device}
    try:
        nlp = spacy.load(pipeline, config={"nlp": {"before_creation": callback}})
        backends = {pipe.model.ops.name for _, pipe in nlp.pipeline if hasattr(pipe, "model") and pipe.model}
        if backends != {BACKENDS[device]}:
            raise RuntimeError(f"the pipeline's models run on {sorted(backends)}, not {BACKENDS[device]}")
        on_plugin = list(nlp.pipe(texts))
    finally:
        ops_plugin.deactivate()
    rows = []
    for kind, read in ANNOTATIONS.items():
        cpu, ours = (
            {(i, a) for i, doc in enumerate(docs) for a in read(doc)} for docs in (on_cpu, on_plugin)
        )
        same, total = len(cpu & ours), max(len(cpu), len(ours))
        if total:
            name = f"agreement/{nlp.meta['lang']}_{nlp.meta['name']}/{kind}"
            rows.append({"name": name, "same": same, "total": total, "met": same / total >= MIN_AGREEMENT})
    if not rows:
        raise RuntimeError(f"{pipeline} predicts no tags, arcs or entities")
    return rows


def with_registry_blocks(config: Config) -> Config:
    """Paste registry.cfg in as a user does, deleting the null settings that its blocks replace."""
    blocks = REGISTRY_CFG.read_text()
    config = config.copy()
    for section, setting in re.findall(r"^\[(\w+)\.(\w+)\]", blocks, re.MULTILINE):
        config[section].pop(setting, None)
    return Config().from_str(f"{config.to_str(interpolate=False)}\n\n{blocks}", interpolate=False)


class Training:
    """Two `spacy train` processes side by side: one with registry.cfg's blocks, one stock."""

    def __init__(self, components: str, args: argparse.Namespace, cleanup: ExitStack) -> None:
        self.name, self.steps = f"training/{components}", args.steps
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.deadline = time.monotonic() + args.timeout
        stock = init_config(lang="en", pipeline=components.split(","), optimize="efficiency", silent=True)
        stock["paths"].update({part: str(args.corpus / f"{part}.spacy") for part in ("train", "dev")})
        stock["training"].update(max_steps=args.steps, eval_frequency=args.steps, patience=0)
        self.metrics = [name for name, weight in stock["training"]["score_weights"].items() if weight]
        ours = with_registry_blocks(stock)
        # "auto" would train on the CPU if the GPU were missing.
        ours["nlp"]["before_creation"]["device"] = args.device
        self.processes = {
            "ours": self._start("ours", ours, [], cleanup),
            "stock": self._start("stock", stock, [] if args.dry_run else ["--gpu-id", "0"], cleanup),
        }

    def _start(self, side: str, config: Config, options: list[str], cleanup: ExitStack) -> subprocess.Popen:
        base = self.folder / side
        config.to_disk(f"{base}.cfg", interpolate=False)
        command = [sys.executable, "-m", "spacy", "train", f"{base}.cfg", "--output", str(base), *options]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        with open(f"{base}.log", "w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=environment)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    def _scores(self, side: str) -> dict[str, float]:
        try:
            status = self.processes[side].wait(max(0, self.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{side} was still training at --timeout") from None
        if status:
            log = (self.folder / f"{side}.log").read_text()
            raise RuntimeError(f"{side} exited with {status}: ...{log[-500:]}")
        return json.loads((self.folder / side / "model-last" / "meta.json").read_text())["performance"]

    def finish(self) -> list[Row]:
        scores = {side: self._scores(side) for side in self.processes}
        rows = []
        for metric in self.metrics:
            points = {side: round(100 * scores[side][metric], 2) for side in scores}
            met = abs(points["ours"] - points["stock"]) <= MAX_POINTS_APART
            rows.append({"name": f"{self.name}/{metric}", "steps": self.steps, **points, "met": met})
        return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train.spacy and dev.spacy")
    parser.add_argument(
        "--pipeline", help="a trained pipeline, whose annotations are compared with the CPU's"
    )
    parser.add_argument(
        "--components",
        nargs="*",
        default=["tagger"],
        help="pipelines to train at the same time, such as: tagger tagger,parser. Give none to skip training",
    )
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--timeout", type=float, default=600, help="seconds allowed for training")
    parser.add_argument("--out", type=Path, default=results.RESULTS, metavar="DIR")
    parser.add_argument("--dry-run", action="store_true", help="a few docs on the emulator; saves nothing")
    args = parser.parse_args()
    for name in ("train.spacy", "dev.spacy"):
        if not (args.corpus / name).is_file():
            parser.error(f"{args.corpus} has no {name}")
    if args.steps < 1:
        parser.error(f"--steps must be at least 1, not {args.steps}")
    if not args.pipeline and not args.components:
        parser.error("nothing to do: give --pipeline or some --components")
    args.device = "emulator" if args.dry_run else "gpu"
    return args


def shrink_corpus(corpus: Path, folder: Path) -> Path:
    for name in ("train.spacy", "dev.spacy"):
        DocBin(docs=islice(read_docs(corpus / name), DRY_RUN_DOCS)).to_disk(folder / name)
    return folder


def describe(row: Row) -> str:
    if "same" in row:
        return f"{100 * row['same'] / row['total']:.3f}% as on the CPU ({row['same']} of {row['total']})"
    return f"{row['ours']:.2f}, stock {row['stock']:.2f}, after {row['steps']} steps"


def main() -> int:
    args = parse_arguments()
    failures = []
    with ExitStack() as cleanup:
        if args.dry_run:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            args.corpus, args.steps = shrink_corpus(args.corpus, folder), DRY_RUN_STEPS

        def attempt(name: str, job: Callable) -> list:
            try:
                return [job()]
            except (Exception, SystemExit) as error:  # spaCy's config helpers exit on bad input.
                print(f"{name}: ERROR {results.describe_error(error)}", flush=True)
                failures.append(name)
                return []

        runs = [] if args.dry_run else attempt("finding the GPU", results.describe_run)
        if failures:
            return 1
        jobs = {}
        if args.pipeline:
            jobs["agreement"] = partial(agreement, args.pipeline, args.corpus, args.device)
        for components in args.components:
            for training in attempt(components, partial(Training, components, args, cleanup)):
                jobs[training.name] = training.finish
        for name, job in jobs.items():
            for rows in attempt(name, job):
                for row in rows:
                    print(f"{row['name']}: {describe(row)}{'' if row['met'] else ' MISSED'}", flush=True)
                for run in runs:
                    results.save("accuracy", args.out, run, rows)
                    failures += [row["name"] for row in rows if not row["met"]]
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
