"""Whole `spacy train` commands, each in a fresh process. Exits with 1 on any missed bar.

seeds: stock on the CPU, three seeds a component. Needs no GPU, and sets the bar for `repeat`.
repeat: ours twice with one seed, for the same bytes and the score.
command: a tagger on ours and then on stock CuPy, for the time and the score.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import results
from .corpus import COMPONENTS, corpus_folder, training_config, with_registry_blocks
from .results import Row

SEEDS = (0, 1, 2)
SHORT_STEPS, LONG_STEPS = 400, 1600
MAX_POINTS_BELOW_SEEDS, MAX_POINTS_APART, MIN_SPEEDUP = 1.0, 0.5, 2.0
TF32_COMPONENTS = ("tagger", "ner", "parser")


class Outcome(NamedTuple):
    score: float
    seconds: float
    digest: str  # of the weight files


def train(args: argparse.Namespace, component: str, side: str, steps: int, seed: int = 0) -> Outcome:
    """`side` is "cpu", "stock", or one of our precisions."""
    steps = 2 if args.dry_run else steps
    config = training_config(component)
    config["paths"].update({part: str(args.corpus / f"{part}.spacy") for part in ("train", "dev")})
    config["system"]["seed"] = seed
    config["training"].update(max_steps=steps, patience=0)
    if steps != LONG_STEPS:
        config["training"]["eval_frequency"] = steps
    if side not in ("cpu", "stock"):
        config = with_registry_blocks(config, "emulator" if args.dry_run else "gpu", side)
    with tempfile.TemporaryDirectory() as folder:
        config.to_disk(f"{folder}/config.cfg", interpolate=False)
        options = ["--gpu-id", "0"] if side == "stock" and not args.dry_run else []
        command = [
            sys.executable,
            "-m",
            "spacy",
            "train",
            f"{folder}/config.cfg",
            "--output",
            folder,
            *options,
        ]
        start = time.perf_counter()
        done = subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"}
        )
        seconds, trained = time.perf_counter() - start, Path(folder, "model-last")
        if done.returncode:
            raise RuntimeError(
                f"{component} on {side} exited with {done.returncode}: ...{done.stderr[-1500:]}"
            )
        weights = b"".join(path.read_bytes() for path in sorted(trained.glob("*/model")))
        score = json.loads((trained / "meta.json").read_text())["performance"][COMPONENTS[component]]
    return Outcome(round(100 * score, 2), round(seconds, 1), hashlib.sha256(weights).hexdigest())


def seeds(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    runs = {
        c: [pool.submit(train, args, c, "cpu", SHORT_STEPS, seed) for seed in SEEDS] for c in args.components
    }
    for component, futures in runs.items():
        yield {"name": component, "scores": [future.result().score for future in futures]}


def repeat(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    stock = {row["name"]: row["scores"] for row in results.load("seeds-cpu")["rows"]}
    cases = [(c, "float32") for c in args.components] + [
        (c, "tf32") for c in args.components if c in TF32_COMPONENTS
    ]
    # The slowest come last in COMPONENTS, so they start first.
    cases.sort(key=lambda case: -list(COMPONENTS).index(case[0]))
    runs = {
        case: [pool.submit(train, args, *case, SHORT_STEPS, args.seed) for _ in range(2)] for case in cases
    }
    for (component, precision), futures in reversed(runs.items()):
        first, second = (future.result() for future in futures)
        repeats = first.digest == second.digest
        met = repeats and first.score >= min(stock[component]) - MAX_POINTS_BELOW_SEEDS
        scores = {"metric": COMPONENTS[component], "ours": first.score, "stock": stock[component]}
        yield {
            "name": f"{component}/{precision}/seed {args.seed}",
            "steps": SHORT_STEPS,
            **scores,
            "repeats": repeats,
            "met": met,
        }


def command(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    sides = "float32", "stock"
    # A short run each fills the kernel caches.
    list(pool.map(lambda side: train(args, "tagger", side, 2), sides))
    ours, stock = (train(args, "tagger", side, LONG_STEPS) for side in sides)
    met = abs(ours.score - stock.score) <= MAX_POINTS_APART and stock.seconds >= MIN_SPEEDUP * ours.seconds
    scores = {"metric": "tag_acc", "ours": ours.score, "stock": [stock.score]}
    yield {
        "name": "tagger/command",
        "steps": LONG_STEPS,
        **scores,
        "seconds": [ours.seconds, stock.seconds],
        "met": met,
    }


def main() -> int:
    modes = {mode.__name__: mode for mode in (seeds, repeat, command)}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("corpus", type=corpus_folder, help="a folder with train.spacy and dev.spacy")
    parser.add_argument("--components", nargs="+", choices=COMPONENTS, default=list(COMPONENTS))
    parser.add_argument("--seed", type=int, default=0, help="for repeat")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at once")
    results.add_arguments(parser)
    args = parser.parse_args()
    on_cpu = args.mode == "seeds"
    run, missed = results.describe_run(on_gpu=not on_cpu and not args.dry_run), False
    with ThreadPoolExecutor(args.jobs) as pool:
        for row in modes[args.mode](args, pool):
            print(json.dumps(row), flush=True)
            if not args.dry_run:
                results.save("seeds" if on_cpu else "training", args.out, run, [row])
                missed |= not row.get("met", True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
