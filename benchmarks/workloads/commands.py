"""Whole commands, each in a fresh process, from start to exit."""

import hashlib
import multiprocessing
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

import spacy
import srsly
from spacy.tokens import DocBin
from thinc.api import Config

from .. import checks
from ..data import ENGLISH
from ..sides import ROOT
from ..workload import Context, Figures, Timed, Verdict, Workload
from .annotating import DRY_RUN_WORDS
from .own_models import config_for

APPLIED_WORDS, PRETRAINING_WORDS, PRETRAINING_EPOCHS = 200_000, 400_000, 2
# A brief run on this many words compiles the kernels and the bytecode. It is over one batch of `apply`.
WARMING_WORDS = 36_000
# The plugin takes the pipeline's batch size by default, and stock would take one text at a time.
APPLIED_BATCH, N_CHECKED_DOCS = 256, 150
N_STEPS, N_RUNS_AT_ONCE = 400, 4
# Each with the score that judges it.
SCORES = {
    "tagger": "tag_acc",
    "morphologizer": "morph_acc",
    "senter": "sents_f",
    "trainable_lemmatizer": "lemma_acc",
    "textcat_ensemble": "cats_score",
    "spancat": "spans_sc_f",
    "ner": "ents_f",
    "parser": "dep_las",
}
TRAINED_TOGETHER = "tagger", "morphologizer", "parser", "ner"
MOST_POINTS_BELOW = 0.5
# Each stage is timed after `import spacy`. The last is what thinc's first `get_ops` loads of the plugin.
IMPORTS = """
import time
from importlib.metadata import distribution

entry_points = distribution("thinc-cuda-ops").entry_points.select(group="thinc_ops")
start = time.perf_counter()
import spacy
middle = time.perf_counter()
import ops_plugin
for entry_point in entry_points:
    entry_point.load()
print(1000 * (middle - start), 1000 * (time.perf_counter() - middle))
"""


def _device(context: Context) -> str:
    return "gpu" if context.has_card else "emulator"


def _as_main(arguments: list[str], folder: Path) -> None:
    os.chdir(folder)
    sys.argv, sys.stdout = ["spacy", *arguments], (folder / "output.txt").open("w")
    runpy.run_module("spacy", run_name="__main__")


def _as_installed(context: Context) -> dict[str, str]:
    """The environment of a user who has installed spaCy for a CNN pipeline, whatever else is on this machine.

    pip gives such a user bytecode, which here the first run writes. The tests' start-up file hides the
    optional packages that spaCy, thinc and CuPy would spend seconds on importing.
    """
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": os.environ.get("PYTHONPYCACHEPREFIX") or str(context.data.made / "bytecode"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "tests/startup"), os.getenv("PYTHONPATH")])),
        "HIDDEN_PACKAGES": "torch ml_dtypes",
    }


def run_spacy(context: Context, folder: Path, *words: object, **environment: str) -> None:
    """Runs a command as this side's user would. It runs in `folder`, where no checkout hides an install."""
    arguments = list(map(str, words))
    # Training switches the plugin on through its config, so that both ways are timed.
    if context.side.is_plugin and arguments[0] != "train":
        arguments = ["cuda", "--device", _device(context), *arguments]
    elif context.on_card and not context.side.is_plugin:
        arguments += ["--gpu-id", "0"]
    if context.dry_run:
        # A fork has spaCy imported already, which is most of the time of a dry run.
        process = multiprocessing.get_context("fork").Process(target=_as_main, args=(arguments, folder))
        process.start()
        process.join()
        code, output = process.exitcode, ""
    else:
        command = [sys.executable, "-m", "spacy", *arguments]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=folder, env=_as_installed(context) | environment
        )
        code, output = done.returncode, done.stdout[-300:] + done.stderr[-1200:]
    if code:
        raise RuntimeError(f"{output}\nspacy {' '.join(arguments)} exited with {code}")


def _with_texts(context: Context, n_words: int) -> Path:
    folder, texts = context.folder(), context.data.texts(context.sized(n_words, DRY_RUN_WORDS))
    srsly.write_jsonl(folder / "texts.jsonl", ({"text": text} for text in texts))
    return folder


def apply(context: Context) -> Timed:
    def run(folder: Path) -> None:
        pipeline = context.data.pipeline(ENGLISH)
        run_spacy(
            context, folder, "apply", pipeline, "texts.jsonl", "docs.spacy", "--batch-size", APPLIED_BATCH
        )

    def answer() -> object:
        docs = DocBin().from_disk(folder / "docs.spacy").get_docs(spacy.blank("en").vocab)
        return checks.annotations(islice(docs, N_CHECKED_DOCS))

    if context.on_card and not context.is_warm:
        run(_with_texts(context, WARMING_WORDS))
    folder = _with_texts(context, APPLIED_WORDS)
    return Timed([partial(run, folder)], answer=answer)


def pretrain(context: Context) -> Timed:
    def prepared(n_words: int, n_epochs: int) -> Path:
        folder, config = (
            _with_texts(context, n_words),
            config_for(["tagger"], context.dry_run, pretraining=True),
        )
        config["paths"]["raw_text"], config["pretraining"]["max_epochs"] = "texts.jsonl", n_epochs
        config.to_disk(folder / "config.cfg", interpolate=False)
        return folder

    def run(folder: Path) -> None:
        run_spacy(context, folder, "pretrain", "config.cfg", "out")

    if context.on_card and not context.is_warm:
        run(prepared(WARMING_WORDS, 1))
    folder = prepared(PRETRAINING_WORDS, context.sized(PRETRAINING_EPOCHS, 1))
    return Timed(
        [partial(run, folder)], answer=lambda: [*srsly.read_jsonl(folder / "out/log.jsonl")][-1]["loss"]
    )


class Training:
    """One run of `spacy train`."""

    def __init__(
        self, context: Context, components: tuple[str, ...], seed: int = 0, is_brief: bool = False
    ) -> None:
        self._context, self._components, self._folder = context, components, context.folder()
        config = config_for(components, context.dry_run)
        config["paths"].update({part: str(context.data.corpus(part)) for part in ("train", "dev")})
        config["system"]["seed"], config["training"]["max_steps"] = seed, N_STEPS
        if is_brief or context.dry_run:
            config["training"].update(max_steps=2, eval_frequency=2)
            for corpus in config["corpora"].values():
                corpus["limit"] = context.sized(30, 4)
        if context.side.is_plugin:
            blocks = Config().from_str(f"[nlp]\n[training]\n{(ROOT / 'registry.cfg').read_text()}")
            # With "auto" it would train on the CPU if the GPU were missing.
            blocks["nlp"]["before_creation"]["device"] = _device(context)
            for section, settings in blocks.items():
                config[section].update(settings)
        config.to_disk(self._folder / "config.cfg", interpolate=False)

    def run(self, **environment: str) -> None:
        run_spacy(self._context, self._folder, "train", "config.cfg", "--output", ".", **environment)

    def scores(self) -> Figures:
        performance = srsly.read_json(self._folder / "model-last/meta.json")["performance"]
        return {f"score, {SCORES[name]}": 100 * performance[SCORES[name]] for name in self._components}

    def digest(self) -> bytes:
        return hashlib.sha256(
            b"".join(map(Path.read_bytes, sorted(self._folder.glob("model-last/*/model"))))
        ).digest()


def train(context: Context) -> Timed:
    if context.on_card and not context.is_warm:
        Training(context, TRAINED_TOGETHER, is_brief=True).run()
    training = Training(context, TRAINED_TOGETHER)
    return Timed([training.run], figures=lambda _: training.scores())


def over_seeds(component: str, context: Context) -> Timed:
    """The runs are not timed and share the machine, so each keeps to one thread."""
    # After so few steps, spancat scores mostly by chance.
    seeds = [*range(context.sized(12 if component == "spancat" else 3, 1))]
    runs = [Training(context, (component,), seed) for seed in seeds + [0] * context.side.is_plugin]
    with ThreadPoolExecutor(N_RUNS_AT_ONCE) as threads:
        # A dry run forks, which only the main thread can do cleanly.
        each = map if context.dry_run else threads.map
        list(each(lambda training: training.run(OMP_NUM_THREADS="1"), runs))
    scores = [score for training in runs[: len(seeds)] for score in training.scores().values()]
    figures = {"mean score": mean(scores), "lowest": min(scores), "highest": max(scores)}
    if context.side.is_plugin:
        figures |= checks.require_same_bytes(runs[0].digest(), runs[-1].digest())
    return Timed(answer=lambda: [] if context.dry_run else scores, figures=lambda _: figures)


def learns_as_well(ours: list[float], cpu: list[float]) -> Verdict:
    if not ours:
        return Verdict(True, "a dry run is too short to learn")
    least = min(mean(cpu) - MOST_POINTS_BELOW, *cpu)
    return Verdict(mean(ours) >= least, f"the mean must be at least {least:.2f}")


def imports(context: Context) -> Timed:
    def run() -> list[float]:
        # An install has its bytecode, so the first run here must be allowed to write it.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", IMPORTS]
        return list(
            map(float, subprocess.check_output(command, env=environment, cwd=context.folder()).split())
        )

    def figures(_: list[float]) -> Figures:
        samples = [run() for _ in range(context.sized(10, 1))][-9:]
        return dict(zip(("ms for spaCy", "ms added"), map(median, zip(*samples, strict=True)), strict=True))

    return Timed(figures=figures)


WORKLOADS = [
    Workload("commands/spacy apply", "s", apply, checks.same_annotations, groups=("range",)),
    Workload("commands/spacy pretrain", "s", pretrain, checks.close_losses, groups=("range",)),
    Workload("commands/spacy train", "s", train),
    *(
        Workload(
            f"seeds/{name.replace('_', ' ')}", "", partial(over_seeds, name), learns_as_well, ("ours", "cpu")
        )
        for name in SCORES
    ),
    Workload("start/importing", "", imports, sides=("ours",), needs_card=False),
]
