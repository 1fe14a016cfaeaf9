"""Write the saved results between the markers of docs/benchmarks.md and the README, and draw the chart."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..ops.measure import bar_of
from ..ops.records import Case
from ..ops.suite import CASES, FAMILIES
from ..ops.verdicts import figure, mean_speedup, misses, speedup
from ..results import RESULTS, Row
from . import chart, headlines
from .markdown import markdown, number, ratio, table
from .plain_thinc import model_tables, sweep_tables
from .serving import serving_tables
from .transformers import transformer_accuracy_tables, transformer_tables
from .workers import workers_table

ROOT = Path(__file__).parents[2]
PAGE, README = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"
START, END = "<!-- results:start -->", "<!-- results:end -->"
BAR_NAMES = {"bandwidth": "bandwidth", "torch": "PyTorch", "stock": "stock"}
GROUPS = {
    "whole": "Whole pipelines",
    "component": "Each component on new text",
    "host": "The components with no model, on the CPU",
    "annotate": "Annotating",
    "train": "Training steps and evaluation",
    "gradient": "The largest error in a training step's loss and gradients",
    "encoder": "The encoder, forward and backward",
    "memory": "Working memory",
    "scale": "Scaling",
    "start": "Starting",
}
# These groups are held to a fixed limit, and not to another side.
WITH_LIMITS = "gradient", "start"
SIDE_NAMES = {
    "stock": "stock",
    "cpu": "one CPU core",
    "torch": "torch.compile",
    "torch_tf32": "torch.compile, TF32",
    "usual": "usual",
    "even": "even batch",
    "limit": "limit",
}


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


def verdict(row: Row, bar: str = "") -> str:
    return f"{bar}{': ' if bar else ''}{'met' if row['met'] else '**missed**'}"


def comparison(side: str, factor: float) -> str:
    """`factor` is the side's figure over ours. Growth reads better the other way up."""
    return f"ours is {ratio(1 / factor)}" if side == "usual" else ratio(factor)


def bar_text(side: str, factor: float) -> str:
    return f"at most {1 / factor:g}x usual" if side == "usual" else f"{factor:g}x {SIDE_NAMES[side]}"


def pipeline_tables(saved: list[Row]) -> list[str]:
    blocks = []
    for group, title in GROUPS.items():
        rows = sorted(
            (row for row in saved if row["name"].startswith(f"{group}/")), key=lambda row: row["name"].lower()
        )
        sides = [side for side in SIDE_NAMES if any(side in row["values"] for row in rows)]
        lines = []
        for row in rows:
            values, ours = row["values"], row["values"]["ours"]
            others = [number(values.get(side)) for side in sides]
            if group not in WITH_LIMITS:
                others = [
                    text and f"{text} ({comparison(side, values[side] / ours)})"
                    for side, text in zip(sides, others, strict=True)
                ]
            bars = ", ".join(bar_text(side, factor) for side, factor in row["bars"].items())
            name = f"{row['name'].partition('/')[2]} ({row['unit']})"
            lines.append(
                [
                    name,
                    number(ours),
                    *others,
                    verdict(row, "" if group in WITH_LIMITS else bars) if bars else "",
                ]
            )
        blocks += table(
            f"#### {title}", ["Work", "ours", *(SIDE_NAMES[side] for side in sides), "Bar"], lines
        )
        blocks += [agreement(row) for row in rows if "differ" in row]
    return blocks + workers_table(saved)


def agreement(row: Row) -> str:
    return (
        f"On {row['name'].partition('/')[2]}, {row['differ']:,} of {row['words']:,} tokens "
        "differ from stock's in any annotation."
    )


def headline_table(chosen: list[headlines.Headline]) -> str:
    header = ["Work", "Times as fast", "This plugin", "thinc's CupyOps", "Card"]
    lines = [
        [
            f"{each.label} ({each.unit})",
            f"**{each.speedup:.1f}x**",
            number(each.ours),
            number(each.stock),
            each.card,
        ]
        for each in chosen
    ]
    return markdown(header, lines)


def accuracy_tables(rows: list[Row]) -> list[str]:
    kinds, lines = list(rows[0]["counts"]), []
    for row in rows:
        counts = [f"{same:,} of {total:,}" for same, total in row["counts"].values()]
        lines.append(
            [
                row["name"],
                *counts,
                "{:.2f} ({:.2f})".format(*row["tag_acc"]),
                "" if "tf32" in row["name"] else verdict(row),
            ]
        )
    title = "Annotations of the dev text that are the same as on the CPU."
    return table(title, ["With", *kinds, "Tag accuracy (CPU)", "Bar"], lines)


def training_tables(rows: list[Row]) -> list[str]:
    lines = []
    for row in rows:
        if "seconds" in row:
            ours, stock = row["seconds"]
            outcome = f"{ours:.0f} s, and stock {stock:.0f} s ({ratio(stock / ours)})"
        else:
            outcome = "same bytes twice" if row["repeats"] else "**other bytes**"
        scores = (", ".join(f"{score:.2f}" for score in row[side]) for side in ("ours", "stock"))
        lines.append(
            [
                row["name"].replace("/", ", "),
                row["metric"],
                *scores,
                outcome,
                verdict(row),
            ]
        )
    return table(
        "Dev scores after 400 steps of `spacy train`.", ["Run", "Score", "Ours", "Stock", "", "Bar"], lines
    )


def import_tables(rows: list[Row]) -> list[str]:
    lines = [
        [row["name"], number(row["ms"]), verdict(row, f"{row['bar']} ms") if "bar" in row else ""]
        for row in rows
    ]
    return table("Medians of nine fresh processes.", ["Stage", "ms", "Bar"], lines)


def describe(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    driver = f"driver {run['driver']}, " if "driver" in run else ""
    copy = f" Copy bandwidth {run['copy_gb_per_s']:,.0f} GB/s." if "copy_gb_per_s" in run else ""
    return f"- {run['time'][:10]}: {driver}{versions}.{copy}"


def read_files(folder: Path, benchmark: str) -> list[dict[str, Any]]:
    """One for each card by name, and then the CPU's."""
    files = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{benchmark}-*.json"))]
    return sorted(files, key=lambda saved: saved["runs"][0]["card"] == "CPU")


def render(folder: Path) -> str:
    blocks = []
    for benchmark, title, tables in (
        ("pipelines", "Pipelines", pipeline_tables),
        ("transformers", "Transformer pipelines", transformer_tables),
        ("transformer_accuracy", "Transformer accuracy", transformer_accuracy_tables),
        ("serving", "Serving", serving_tables),
        ("training", "Training", training_tables),
        ("accuracy", "Accuracy", accuracy_tables),
        ("imports", "Imports", import_tables),
        ("thinc_models", "Plain thinc models", model_tables),
        ("sweep", "Awkward shapes", sweep_tables),
        ("ops", "Ops", op_tables),
    ):
        for saved in read_files(folder, benchmark):
            blocks.append(f"### {title} on {saved['runs'][0]['card']}")
            blocks.append("\n".join(dict.fromkeys(map(describe, saved["runs"]))))
            blocks += tables(saved["rows"])
    return "\n\n".join(blocks) or "No results have been saved."


def with_results(page: Path, results: str) -> str:
    """The page's text, with these in place of what is between its markers."""
    before, _, rest = page.read_text(encoding="utf8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"{page} needs the line {START}, then {END}")
    return f"{before}{START}\n\n{results}\n\n{END}{after}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--page", type=Path, default=PAGE)
    parser.add_argument("--readme", type=Path, default=README)
    args = parser.parse_args()
    files = [saved for name in headlines.BENCHMARKS for saved in read_files(args.results, name)]
    tables = {
        args.page: render(args.results),
        args.readme: headline_table(headlines.choose(headlines.IN_TABLE, files)),
    }
    try:
        texts = {page: with_results(page, results) for page, results in tables.items()}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if bars := headlines.choose(headlines.IN_CHART, files):
        texts[args.page.with_name("speed.svg")] = chart.draw(bars)
    for path, text in texts.items():
        path.write_text(text, encoding="utf8")


if __name__ == "__main__":
    main()
