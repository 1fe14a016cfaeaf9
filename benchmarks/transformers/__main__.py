"""Transformer pipelines on new text, beside stock. Exits with 1 on an error or a missed bar."""

import argparse
import json
import sys
import threading
from contextlib import ExitStack
from functools import partial

from .. import results
from ..corpus import add_corpus_argument, add_texts_argument
from ..pipelines.new_text import OUR_PASSES, read_texts
from ..results import Row
from .jobs import CHECKS, JOBS, Inputs, Job, Work
from .pipelines import Pipelines
from .session import Session
from .sides import SIDES
from .skeleton import BIASES, skeleton_folder
from .trials import Trial


class Rows:
    """Saves each row as it comes. A later pass's row replaces the earlier one."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._run = args, results.describe_run(on_gpu=not args.dry_run)
        self._lock = threading.Lock()
        self.latest: dict[str, Row] = {}

    def keep(self, row: Row) -> None:
        has_real_weights = self._args.pipeline and "spacy-transformers" not in row["name"]
        row = row | {"weights": "real" if has_real_weights else "random"}
        with self._lock:
            self.latest[row["name"]] = row
            if not self._args.dry_run:
                results.save("transformers", self._args.out, self._run, [row])

    def all_met(self) -> bool:
        return all(row.get("met", True) and row.get("memory_met", True) for row in self.latest.values())


def parse_arguments() -> argparse.Namespace:
    names = [*(job.name for job in JOBS), *CHECKS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transformers", description=__doc__)
    add_texts_argument(parser)
    add_corpus_argument(parser)
    parser.add_argument("skeleton", type=skeleton_folder, help="from benchmarks.transformers.prepare")
    parser.add_argument("--pipeline", help="the real en_core_web_trf, to use in place of random weights")
    parser.add_argument("--only", default="", metavar="REGEX", help=f"of the jobs: {'; '.join(names)}")
    parser.add_argument(
        "--sides", nargs="+", choices=SIDES, default=SIDES, help="a row is saved only with ours and stock"
    )
    parser.add_argument("--passes", type=int, default=OUR_PASSES, help="ours, of which the median counts")
    parser.add_argument("--profile", action="store_true", help="then show our Python in one more pass")
    results.add_arguments(parser)
    args = parser.parse_args()
    if args.passes < 1:
        parser.error("--passes must be at least 1")
    if args.pipeline and args.dry_run:
        parser.error("--dry-run has tiny networks, so it takes no --pipeline")
    chosen = results.matching(parser, args.only, names)
    args.jobs = [job for job in JOBS if job.name in chosen]
    args.checks = [name for name in CHECKS if name in chosen]
    return args


def time_job(job: Job, trials: list[Trial], work: Work, n_passes: int, session: Session, rows: Rows) -> None:
    """Brings our side up to `n_passes`. Stock is slow and steady, so it gets one."""
    wanted = {trial: n_passes if trial.side.name == "ours" else 1 for trial in trials}
    session.measure([trial for trial, n in wanted.items() if len(session.passes[trial]) < n], work)
    passes = {trial.side.name: session.passes[trial] for trial in trials if session.passes[trial]}
    if "ours" in passes and ("stock" in passes or job.bar is None):
        rows.keep(job.row(work, passes))


def main() -> int:
    args = parse_arguments()
    trials_of = {
        job: [trial for trial in job.trials(not args.dry_run) if trial.side.name in args.sides]
        for job in args.jobs
    }
    trials = list(dict.fromkeys(trial for each in trials_of.values() for trial in each))
    ours = [trial for trial in trials if trial.side.name == "ours"]
    with ExitStack() as stack:
        session, rows = Session([*map(str, trials), *args.checks], args.dry_run, stack), Rows(args)
        biases = json.loads((args.skeleton / BIASES).read_text())
        pipelines = Pipelines(args.skeleton, args.corpus, biases, args.pipeline, args.dry_run)
        inputs = Inputs(read_texts(args.texts), pipelines)
        works, checks = inputs.works(), inputs.checks()
        checkers = [partial(session.check, name, checks[name], rows.keep) for name in args.checks]
        session.together([*session.loaders(trials, works), *checkers])
        session.say("Loaded")
        for n_passes in range(1, 2 if args.dry_run else args.passes + 1):
            if n_passes > 1:
                session.together(session.loaders(ours, works))
            for job, each in trials_of.items():
                time_job(job, each, works[job.workload], n_passes, session, rows)
        if args.profile:
            session.together(session.loaders(ours, works))
            session.profile(ours)
    for row in rows.latest.values():
        print(json.dumps(row, ensure_ascii=False))
    return int(bool(session.failed) or not (args.dry_run or rows.all_met()))


if __name__ == "__main__":
    sys.exit(main())
