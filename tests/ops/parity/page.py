"""Puts the saved results into docs/parity.md."""

from pathlib import Path

from benchmarks.report.pages import fill
from benchmarks.sides import ROOT

from . import tables
from .outcomes import Results

PAGE, SAVED = ROOT / "docs/parity.md", Path(__file__).with_name("results")


def generate():
    runs = [Results.load(path) for path in sorted(SAVED.glob("*.json"))]
    differences = {results.backend: tables.differences(results) for results in runs}
    parts = {
        "totals": "\n".join(f"- {tables.totals(results)}" for results in runs),
        "verdicts": tables.side_by_side(runs),
        "differences": "\n\n".join(f"### {name}\n\n{table}" for name, table in differences.items() if table),
    }
    return fill(PAGE.read_text(encoding="utf8"), parts.__getitem__)


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf8")
