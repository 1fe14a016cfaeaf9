"""Write the saved results into docs/benchmarks.md, as tables between its markers."""

import argparse
import json
from pathlib import Path
from typing import Any

from .measure import bar_of
from .records import Case
from .results import RESULTS, Row
from .suite import CASES, FAMILIES
from .verdicts import figure, mean_speedup, misses, speedup

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"
BAR_NAMES = {"bandwidth": "bandwidth", "torch": "PyTorch", "stock": "stock"}


def table(title: str, header: list[str], lines: list[list[str]]) -> list[str]:
    if not lines:
        return []
    rule = ["---", *["--:"] * (len(header) - 2), "---"]
    return [title, "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])]


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x" if value < 2 else f"{figure(value)}x"


def cell(row: Row | None) -> str:
    if row is None:
        return ""
    if row["errors"]:
        return "**error**"
    is_profiled = row["is_profiled"]
    ours = figure(row["share"].get("ours"), 100) if is_profiled else figure(row["wall_us"].get("ours"))
    text = f"{ours}{'%' if is_profiled else ' µs'}"
    ratios = [speedup(row, side) for side in ("torch", "stock")]
    if any(ratios):
        text += f" ({', '.join(map(ratio, ratios)).removesuffix(', -')})"
    return f"**{text}**" if misses(row) else text


def family_table(title: str, cases: list[Case], rows: dict[str, Row]) -> list[str]:
    measured = [case for case in cases if case.name in rows]
    sizes = list(dict.fromkeys(case.size.name for case in measured))
    lines = []
    for op in dict.fromkeys(case.op for case in measured):
        found = {size: rows.get(f"{op}/{size}") for size in sizes}
        missed = [f"{size}: {BAR_NAMES[bar]}" for size, row in found.items() if row for bar in misses(row)]
        lines.append([f"`{op}`", *map(cell, found.values()), "; ".join(missed)])
    blocks = table(f"#### {title}", ["Op", *sizes, "Missed bars"], lines)
    mean, _ = mean_speedup([rows[case.name] for case in measured], CASES)
    return [*blocks, mean] if mean else blocks


def op_tables(saved: list[Row]) -> list[str]:
    """Rows are judged by today's bars, whenever they were measured."""
    bars = {case.name: bar_of(case) for case in CASES}
    rows = {row["name"]: row | {"bar": bars[row["name"]]} for row in saved if row["name"] in bars}
    summary = (
        f"{len(rows)} of {len(CASES)} cases are measured: {sum(bool(misses(row)) for row in rows.values())} "
        f"miss a bar, and {sum(bool(row['errors']) for row in rows.values())} have errors."
    )
    return [summary, *(block for item in FAMILIES.items() for block in family_table(*item, rows))]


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
