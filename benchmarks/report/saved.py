"""The saved rows that the docs show: the latest of each, whichever card measured it."""

import json
import re
from pathlib import Path

from ..results import Row

# Another benchmark measures each of these workloads in a way that is closer to real use.
SUPERSEDED = {
    # The serving benchmark times single calls.
    "whole/a new sentence per call",
    "annotate/whole pipeline, a sentence per call",
    # The benchmark of new text times these, and also the whole pipeline on text that it has seen.
    "annotate/whole pipeline, paragraphs",
    "annotate/tok2vec + tagger, paragraphs",
    "annotate/NER, paragraphs",
    "annotate/parser, paragraphs",
    # The tokenizer is timed with the rules too. That text is shorter, so its caches help it less.
    "component/1. tokenizer",
}


class Saved:
    """In these rows, "run" is the whole record of the run, with its time, card and versions."""

    def __init__(self, folder: Path) -> None:
        self._latest: dict[str, dict[str, Row]] = {}
        for path in sorted(folder.glob("*.json")):
            self._add(path)

    def _add(self, path: Path) -> None:
        contents = json.loads(path.read_text(encoding="utf8"))
        runs = {run["time"]: run for run in contents["runs"]}
        latest = self._latest.setdefault(path.stem.partition("-")[0], {})
        for row in contents["rows"]:
            name = row["name"]
            is_later = name not in latest or row["run"] > latest[name]["run"]["time"]
            if is_later and name not in SUPERSEDED:
                latest[name] = row | {"run": runs[row["run"]]}

    def rows(self, benchmark: str, pattern: str = "") -> list[Row]:
        """Those whose names start with the regular expression, in the order in which they were saved."""
        return [row for name, row in self._latest.get(benchmark, {}).items() if re.match(pattern, name)]

    def named(self, benchmark: str, *names: str) -> list[Row]:
        """In the order of the names. Any that was never measured is left out."""
        latest = self._latest.get(benchmark, {})
        return [latest[name] for name in names if name in latest]


def subject(row: Row) -> str:
    """A row's name without the group in front of it."""
    return row["name"].partition("/")[2]
