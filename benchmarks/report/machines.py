"""The table of the machines and versions behind the figures."""

from collections import defaultdict
from collections.abc import Iterable

from .tables import NO_RESULTS, Table, dates, markdown


def summarize(tables: Iterable[Table]) -> str:
    rows_of_setup = defaultdict(list)
    for table in tables:
        for row in table.rows:
            run = row["run"]
            versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
            rows_of_setup[run["card"], run.get("driver", ""), versions].append(row)
    lines = [[*setup, dates(rows)] for setup, rows in sorted(rows_of_setup.items())]
    return markdown(["Machine", "Driver", "Versions", "Dates"], lines, range(4)) if lines else NO_RESULTS
