"""Time what users run, beside stock. Exits with 1 after an error or a wrong answer."""

import argparse
import os
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path
from subprocess import CalledProcessError

from . import prepare, results
from .data import Data
from .report import pages
from .runner import Options, Runner
from .sample import write_sample
from .sides import ROOT, SIDES, earlier_version
from .workload import Workload
from .workloads import WORKLOADS

# A workload has at least two sides, and building a side keeps a core busy.
CORES_FOR_A_JOB, MOST_JOBS = 2, 8


def choose(patterns: list[str]) -> list[Workload]:
    """In the order of the patterns. Each is a group, or a name that may have wildcards."""
    chosen = {}
    for pattern in patterns:
        found = {n: each for n, each in WORKLOADS.items() if each.is_in(pattern) or fnmatchcase(n, pattern)}
        if not found:
            raise ValueError(f"no workload or group is called {pattern!r}; the command `list` shows them")
        chosen |= found
    return list(chosen.values())


def run(args: argparse.Namespace) -> int:
    workloads, last_rows = choose(args.workloads), {}
    if unknown := set(args.sides.split(",")) - set(SIDES):
        raise ValueError(f"--sides takes some of {','.join(SIDES)}, not {','.join(unknown)}")
    if not args.dry_run and not (args.data and args.data.is_dir()):
        raise ValueError("--data must name a folder made by the command `prepare`")
    on_gpu = not args.dry_run and any(workload.needs_card for workload in workloads)
    path = None if args.dry_run else results.start_file(args.out, results.describe_run(on_gpu))

    def keep(row: results.Row, is_last_pass: bool) -> None:
        if path:
            results.append(path, row)
        if is_last_pass:
            print(results.describe(row, shown="busy" if row["name"] in last_rows else ""), flush=True)
            last_rows[row["name"]] = row

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = Data((args.data or write_sample(scratch / "sample")).resolve(), scratch / "made")
        earlier = [earlier_version(*each.partition("=")[::2], scratch) for each in args.side]
        sides, busy = args.sides.split(","), not args.no_busy
        options = Options(data, args.dry_run, sides, earlier, args.passes, busy, args.jobs, args.timeout)
        Runner(options, keep).run(workloads)
    failed = [name for name, row in last_rows.items() if "errors" in row or not row.get("agrees", True)]
    print(f"{len(last_rows)} workloads, {len(failed)} failed", *failed, sep="\n  ")
    print(f"Saved in {path}" if path else "The times of a dry run mean nothing, and are not saved.")
    return int(bool(failed))


def list_workloads(args: argparse.Namespace) -> None:
    for workload in choose(args.workloads or ["*"]):
        print(workload.name, *(f"[{group}]" for group in workload.groups))


def report(args: argparse.Namespace) -> None:
    for path, text in pages.generate(results.latest_rows(results.RESULTS), ROOT).items():
        path.write_text(text, encoding="utf8")


def positive(argument: str) -> int:
    if int(argument) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(argument)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)

    running = commands.add_parser("run", help="measure workloads")
    running.set_defaults(command=run)
    add = running.add_argument
    add("workloads", nargs="+", metavar="NAME", help="a group, or a name that may have wildcards")
    add("--data", type=Path, metavar="DIR", help="made by `prepare`; a dry run can do without")
    add("--out", type=Path, default=results.RESULTS, metavar="DIR")
    add("--sides", default=",".join(SIDES), help="default: all of %(default)s that a workload has")
    add("--side", action="append", default=[], metavar="NAME=SOURCE", help="add a commit, or its export")
    add("--passes", type=positive, help="for the plugin's sides, in place of each workload's own number")
    add("--no-busy", action="store_true", help="leave out the card's busy time")
    jobs = max(1, min(MOST_JOBS, (os.cpu_count() or 1) // CORES_FOR_A_JOB))
    add("--jobs", type=positive, default=jobs, help="workloads that are built at once; default: %(default)s")
    add("--timeout", type=positive, default=900, metavar="SECONDS", help="for one step of one side")
    add("--dry-run", action="store_true", help="tiny sizes on the emulator and the CPU")

    listing = commands.add_parser("list", help="show the workloads and their groups")
    listing.set_defaults(command=list_workloads)
    listing.add_argument("workloads", nargs="*", metavar="NAME")

    commands.add_parser("report", help="write the results into the docs").set_defaults(command=report)
    prepare.add_arguments(commands.add_parser("prepare", help="make the folder of data"))
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    args = parser.parse_args(arguments)
    try:
        return args.command(args) or 0
    except (ValueError, OSError, CalledProcessError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
