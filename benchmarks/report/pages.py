"""Puts generated text into the pages, between a marker that says what is wanted and the next END.

A marker such as `<!-- results: sides steps/.* ; ms a step -->` has a kind of table, a regular expression
for the workloads' names, and for some kinds another for the figures.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from ..results import Row
from ..workloads import WORKLOADS
from . import chart, headlines, losses
from .kinds import KINDS
from .tables import NO_RESULTS, Table, dates, markdown

END = "<!-- results:end -->"
_MARKER = re.compile(r"(<!-- results: .*? -->)")


def fill(text: str, render: Callable[[str], object]) -> str:
    first, *rest = _MARKER.split(text)
    parts = [first]
    for marker, following in zip(rest[::2], rest[1::2], strict=True):
        _, end, prose = following.partition(END)
        if not end:
            raise ValueError(f"{marker} needs an {END} of its own")
        request = marker.removeprefix("<!-- results: ").removesuffix(" -->")
        parts.append(f"{marker}\n\n{render(request)}\n\n{END}{prose}")
    return "".join(parts)


def table_for(request: str, rows: dict[str, Row]) -> Table:
    kind, _, patterns = request.partition(" ")
    names, *figures = patterns.split(" ; ")
    chosen = [name for name in WORKLOADS if re.fullmatch(names, name)]
    if kind not in KINDS or not chosen:
        raise ValueError(f"the marker for {request!r} names no kind of table, or no workload")
    return KINDS[kind]([rows[name] for name in chosen if name in rows], *figures)


def machines(rows: list[Row]) -> str:
    by_setup = defaultdict(list)
    for row in rows:
        run = row["run"]
        versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
        by_setup[run["card"], run.get("driver", ""), versions].append(row)
    lines = [[*setup, dates(members)] for setup, members in sorted(by_setup.items())]
    return markdown(["Machine", "Driver", "Versions", "Dates"], lines, range(4)) if lines else NO_RESULTS


def generate(rows: dict[str, Row], root: Path) -> dict[Path, str]:
    """The new text of the benchmark pages, the README and the chart."""
    texts, tables = {}, []
    for page in sorted(root.glob("docs/benchmarks/*.md")):

        def render(request: str, page: Path = page) -> Table:
            tables.append((page.name, table := table_for(request, rows)))
            return table

        texts[page] = fill(page.read_text(encoding="utf8"), render)
    chosen = headlines.choose(rows)
    summaries = {
        "losses": losses.summarize(tables),
        "machines": machines([row for _, table in tables for row in table.rows]),
        "range": headlines.range_sentence(rows),
    }
    for page in (root / "docs/benchmarks.md", root / "README.md"):
        texts[page] = fill(page.read_text(encoding="utf8"), summaries.__getitem__)
    return texts | ({root / "docs/speed.svg": chart.draw(chosen)} if chosen else {})
