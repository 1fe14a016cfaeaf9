"""The table of every comparison in the docs that the plugin loses or barely wins."""

import re
from collections import defaultdict

from .causes import CAUSES, Cause
from .tables import Comparison, Table, markdown, ratio

# Ratios often move by a fifth with the host, so a smaller gain in speed may not show on another.
SMALL_GAIN = 1.2
# Hundreds of single ops run level with their rivals, at the card's limit. Only their losses are listed.
SINGLE_OPS = "ops/", "shapes/"
MOST_CASES_NAMED = 4


def is_listed(comparison: Comparison) -> bool:
    if comparison.measure == "score":
        return comparison.gain < 0
    if comparison.measure == "memory" or comparison.name.startswith(SINGLE_OPS):
        return comparison.gain < 1
    return comparison.gain < SMALL_GAIN


def find_cause(comparison: Comparison) -> Cause:
    """A new loss is listed under its own name until someone finds its cause."""
    for cause in CAUSES:
        if re.match(cause.rows, comparison.name):
            return cause
    return Cause("", comparison.label, "Not profiled")


def _outcome(rival: str, comparisons: list[Comparison]) -> str:
    gains = sorted(each.gain for each in comparisons)
    write = "{:.2f}".format if comparisons[0].measure == "score" else ratio
    extent = " to ".join(dict.fromkeys([write(gains[0]), write(gains[-1])]))
    labels = list(dict.fromkeys(each.label for each in comparisons))
    cases = "; ".join(labels) if len(labels) <= MOST_CASES_NAMED else f"{len(labels)} cases"
    return f"**{extent}** against {rival} ({cases})"


def summarize(tables: list[tuple[str, Table]]) -> str:
    """Takes each table with its page. Comparisons that share a cause and a measure share a line."""
    grouped = defaultdict(lambda: defaultdict(list))
    for page, table in tables:
        for comparison in table.comparisons:
            if is_listed(comparison):
                grouped[page, find_cause(comparison), comparison.measure][comparison.rival].append(comparison)
    lines = []
    for (page, cause, measure), by_rival in grouped.items():
        link = f"[{cause.place}](benchmarks/{page})"
        outcomes = "<br>".join(_outcome(*item) for item in by_rival.items())
        lines.append([link, measure, outcomes, cause.reason])
    if not lines:
        return "The saved results have none."
    return markdown(["Where", "In", "Result", "Cause"], lines, text_columns=range(4))
