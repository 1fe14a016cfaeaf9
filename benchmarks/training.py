"""Whole `spacy train` commands, each in a fresh process. Exits with 1 on any missed bar.

seeds: stock on the CPU, several seeds a component. Needs no GPU, and sets the bar for `repeat`.
repeat: ours with the same seeds for the scores, and with the first one again for the same bytes.
command: four components on ours and then on stock CuPy, for the time.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from thinc.api import Config

from . import results
from .corpus import (
    COMPONENTS,
    add_corpus_argument,
    training_config,
    with_registry_blocks,
)
from .results import Row

# After so few steps, spancat scores mostly by chance.
N_SEEDS = dict.fromkeys(COMPONENTS, 3) | {"spancat": 12}
STEPS = 400
MAX_POINTS_BELOW, MIN_SPEEDUP = 0.5, 5.0
TIMED_COMPONENTS = "tagger", "morphologizer", "parser", "ner"


class Outcome(NamedTuple):
    scores: list[float]  # of each component
    seconds: float
    digest: str  # of the weight files


def train(args: argparse.Namespace, config: Config, side: str, **environment: str) -> Outcome:
    """`side` is "cpu", "stock", or "ours"."""
    if side == "ours":
        config = with_registry_blocks(config, "emulator" if args.dry_run else "gpu", args.precision)
    with tempfile.TemporaryDirectory() as folder:
        config.to_disk(f"{folder}/config.cfg", interpolate=False)
        options = ["--output", folder, *(["--gpu-id", "0"] if side == "stock" and not args.dry_run else [])]
        command = [sys.executable, "-m", "spacy", "train", f"{folder}/config.cfg", *options]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
        seconds, trained = time.perf_counter() - start, Path(folder, "model-last")
        print(f"{side}: {config['training']['max_steps']} steps in {seconds:.1f} s", file=sys.stderr)
        if done.returncode:
            raise RuntimeError(f"training on {side} exited with {done.returncode}: ...{done.stderr[-1500:]}")
        weights = b"".join(path.read_bytes() for path in sorted(trained.glob("*/model")))
        performance = json.loads((trained / "meta.json").read_text())["performance"]
    metrics = [COMPONENTS[name] for name in config["nlp"]["pipeline"] if name in COMPONENTS]
    scores = [round(100 * performance[metric], 2) for metric in metrics]
    return Outcome(scores, round(seconds, 1), hashlib.sha256(weights).hexdigest())


def config_for(args: argparse.Namespace, components: Sequence[str], is_brief: bool = False) -> Config:
    config = training_config(*components)
    config["paths"].update({part: str(args.corpus / f"{part}.spacy") for part in ("train", "dev")})
    config["training"]["max_steps"] = STEPS
    if is_brief or args.dry_run:
        config["training"].update(max_steps=2, eval_frequency=2)
        for corpus in config["corpora"].values():
            corpus["limit"] = 2 if args.dry_run else 30
    return config


def start_seed(
    args: argparse.Namespace, pool: ThreadPoolExecutor, component: str, side: str, seed: int
) -> Future[Outcome]:
    """These runs are not timed, and share the machine, so each keeps to one thread."""
    config = config_for(args, [component])
    config["system"]["seed"] = seed
    config["training"]["eval_frequency"] = config["training"]["max_steps"]
    return pool.submit(train, args, config, side, OMP_NUM_THREADS="1")


def seeds(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    runs = {
        c: [start_seed(args, pool, c, "cpu", seed) for seed in range(N_SEEDS[c])] for c in args.components
    }
    for component, futures in runs.items():
        yield {"name": component, "scores": [future.result().scores[0] for future in futures]}


def repeat(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    stocks = {row["name"]: row["scores"] for row in results.load("seeds-cpu")["rows"]}
    # The slowest come last in COMPONENTS, so they start first.
    runs = {
        component: [
            start_seed(args, pool, component, "ours", seed) for seed in (*range(N_SEEDS[component]), 0)
        ]
        for component in reversed(args.components)
    }
    for component, futures in runs.items():
        *outcomes, again = (future.result() for future in futures)
        ours, stock = [outcome.scores[0] for outcome in outcomes], stocks[component]
        repeats = again.digest == outcomes[0].digest
        yield {
            "name": f"{component}/{args.precision}",
            "metric": COMPONENTS[component],
            "ours": ours,
            "stock": stock,
            "repeats": repeats,
            "met": repeats and mean(ours) >= min(mean(stock) - MAX_POINTS_BELOW, *stock),
        }


def command(args: argparse.Namespace, pool: ThreadPoolExecutor) -> Iterator[Row]:
    sides = "ours", "stock"
    # A brief run each fills the kernel caches.
    list(pool.map(partial(train, args, config_for(args, TIMED_COMPONENTS, is_brief=True)), sides))
    ours, stock = (train(args, config_for(args, TIMED_COMPONENTS), side) for side in sides)
    yield {
        "name": f"four components/{args.precision}",
        "metric": ", ".join(COMPONENTS[name] for name in TIMED_COMPONENTS),
        "ours": ours.scores,
        "stock": stock.scores,
        "seconds": [ours.seconds, stock.seconds],
        "met": stock.seconds >= MIN_SPEEDUP * ours.seconds,
    }


def main() -> int:
    modes = {mode.__name__: mode for mode in (seeds, repeat, command)}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("mode", choices=modes)
    add_corpus_argument(parser)
    parser.add_argument("--components", nargs="+", choices=COMPONENTS, default=list(COMPONENTS))
    parser.add_argument("--precision", choices=("float32", "tf32"), default="float32")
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
