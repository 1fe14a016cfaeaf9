"""Write the saved results into docs/benchmarks.md, as tables between its markers."""

import argparse
import json
from pathlib import Path
from typing import Any

from .results import RESULTS, Row
from .verdicts import SIDES, figure, misses

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"
BAR_NAMES = {"bandwidth": "bandwidth", "torch": "PyTorch", "stock": "stock"}


def table(title: str, header: list[str], lines: list[list[str]]) -> list[str]:
    if not lines:
        return []
    rule = ["---", *["--:"] * (len(header) - 2), "---"]
    return [title, "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])]


def verdict(row: Row) -> str:
    if row["errors"]:
        return "**error**"
    if missed := misses(row):
        return f"**missed**: {', '.join(BAR_NAMES[name] for name in missed)}"
    if "ours" not in row["busy_us" if row["is_profiled"] else "wall_us"]:
        return "not measured"
    return "met" if row["bar"] else "none"


def op_tables(rows: list[Row]) -> list[str]:
    large, small = [], []
    for row in rows:
        walls = [figure(row["wall_us"].get(side)) for side in SIDES]
        if row["is_profiled"]:
            shares = [figure(row["share"].get(side), 100) for side in SIDES]
            large.append([f"`{row['op']}`, {row['size']}", *shares, *walls, verdict(row)])
        else:
            small.append([f"`{row['op']}`", *walls, verdict(row)])
    share_columns, wall_columns = (
        [f"{n}, {unit}" for n in ("Ours", "Stock", "PyTorch")] for unit in ("%", "µs")
    )
    title = "Large calls: share of copy bandwidth, and wall clock."
    return [
        *table(title, ["Op", *share_columns, *wall_columns, "Bar"], large),
        *table("Small calls: wall clock.", ["Op", *wall_columns, "Bar"], small),
    ]


def accuracy_tables(rows: list[Row]) -> list[str]:
    agreement, training = [], []
    for row in rows:
        name, bar = row["name"].split("/", 1)[1].replace("/", ", "), "met" if row["met"] else "**missed**"
        if "same" in row:
            agreement.append([name, f"{100 * row['same'] / row['total']:.3f}", f"{row['total']:,}", bar])
        else:
            training.append([name, f"{row['steps']:,}", f"{row['ours']:.2f}", f"{row['stock']:.2f}", bar])
    return [
        *table("Annotating the dev text.", ["Annotation", "As on the CPU, %", "Out of", "Bar"], agreement),
        *table("Dev scores after training.", ["Score", "Steps", "Ours", "Stock", "Bar"], training),
    ]


def describe(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    copy = f" Copy bandwidth {run['copy_gb_per_s']:,.0f} GB/s." if "copy_gb_per_s" in run else ""
    return f"- {run['time'][:10]}: driver {run['driver']}, {versions}.{copy}"


def render(folder: Path) -> str:
    blocks = []
    for benchmark, tables in (("ops", op_tables), ("accuracy", accuracy_tables)):
        for path in sorted(folder.glob(f"{benchmark}-*.json")):
            saved = json.loads(path.read_text())
            blocks.append(f"### {benchmark.capitalize()} on {saved['runs'][0]['card']}")
            blocks.append("\n".join(dict.fromkeys(map(describe, saved["runs"]))))
            blocks += tables(saved["rows"])
    return "\n\n".join(blocks) or "No results have been saved."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--page", type=Path, default=PAGE)
    args = parser.parse_args()
    if not args.page.is_file():
        parser.error(f"{args.page} is not a file")
    before, _, rest = args.page.read_text(encoding="utf8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        parser.error(f"{args.page} needs the line {START}, then {END}")
    args.page.write_text(f"{before}{START}\n\n{render(args.results)}\n\n{END}{after}", encoding="utf8")


if __name__ == "__main__":
    main()
