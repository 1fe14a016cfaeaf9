"""Time each op beside stock CupyOps and PyTorch. Exits with 1 on any error or missed bar."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from .. import results
from ..results import Row
from . import verdicts
from .measure import WARM_UP, Bench, DeviceLost, new_row
from .records import Case
from .rigs import DryRig, GpuRig
from .suite import CASES


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="of names such as reduce_sum/large")
    parser.add_argument("--sides", default=",".join(verdicts.SIDES), help="default: %(default)s")
    parser.add_argument("--kernels", action="store_true", help="also print our time per kernel, in us")
    results.add_arguments(parser)
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.sides = args.sides.split(",")
    if not set(args.sides) <= set(verdicts.SIDES):
        parser.error(f"--sides takes some of {','.join(verdicts.SIDES)}, not {','.join(args.sides)}")
    names = results.matching(parser, args.only, (case.name for case in CASES))
    args.cases = [case for case in CASES if case.name in names]
    if not args.dry_run and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --dry-run works without one")
    return args


def continue_in_new_process(cases: list[Case], rows: dict[str, Row], faulted: str) -> int:
    """Only a new process gets a working GPU after a fault. It leaves out the op that faulted."""
    print(f"{faulted} faulted the GPU; going on in a new process", flush=True)
    if faulted != WARM_UP:
        for case in cases:
            if case.op == rows[faulted]["op"] and case.name not in rows:
                rows[case.name] = new_row(case) | {"errors": {"setup": f"not run, as {faulted} faulted"}}
        rows[faulted]["wall_us"] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.json")
        path.write_text(json.dumps(rows))
        return subprocess.call([sys.executable, "-m", "benchmarks.ops", *sys.argv[1:], "--resume", str(path)])


def main() -> int:
    args = parse_arguments()
    start = time.perf_counter()
    bench = Bench(DryRig() if args.dry_run else GpuRig(), args.sides)
    run = {"card": "Dry run (the times mean nothing)"} if args.dry_run else results.describe_run()
    rows: dict[str, Row] = json.loads(args.resume.read_text()) if args.resume else {}

    def save() -> None:
        if not args.dry_run:
            results.save("ops", args.out, run, list(rows.values()))

    try:
        # A fault in the warm-up has no known owner, so the next process goes one case at a time.
        if not args.resume:
            bench.warm_up(args.cases)
            print(f"Warm after {time.perf_counter() - start:.0f} s", flush=True)
        # Wall clocks come first: once the profiler has attached, it slows every launch.
        for case in args.cases:
            if case.name not in rows:
                rows[case.name] = new_row(case)
                bench.check_and_time(case, rows[case.name])
                save()
        timed = [(case, rows[case.name]) for case in args.cases if rows[case.name]["wall_us"]]
        profiled = [(case, row) for case, row in timed if case.size.is_profiled]
        try:
            if profiled:
                run["copy_gb_per_s"] = round(bench.profile(profiled), 1)
        except (RuntimeError, OSError, KeyError, ValueError) as error:
            for _, row in profiled:
                row["errors"].setdefault("profile", results.describe_error(error))
    except DeviceLost as lost:
        save()
        return continue_in_new_process(args.cases, rows, str(lost))
    save()

    shown = [rows[case.name] for case in args.cases]
    failed = sum(bool(row["errors"]) for row in shown)
    missed = 0 if args.dry_run else sum(bool(verdicts.misses(row)) for row in shown)
    mean, is_mean_missed = verdicts.mean_speedup(shown, CASES)
    summary = (
        f"{run['card']}, copy {run.get('copy_gb_per_s', '-')} GB/s: {len(shown)} cases, {missed} miss a bar, "
        f"{failed} with errors, {time.perf_counter() - start:.0f} s"
    )
    kernels = verdicts.kernel_times(shown) if args.kernels else ""
    print(
        "\n".join(filter(None, [kernels, verdicts.table(shown), verdicts.error_list(shown), mean, summary]))
    )
    return int(bool(failed or missed or (is_mean_missed and not args.dry_run)))


if __name__ == "__main__":
    sys.exit(main())
