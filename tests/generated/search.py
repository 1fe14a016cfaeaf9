"""Chooses the seeds of a search, and reports what the search found."""

import os
from collections import defaultdict
from textwrap import indent
from typing import NamedTuple

import pytest


class Difference(NamedTuple):
    kind: str  # The same words for every case that differs in this way.
    detail: str


def seed_chunks(variable, default_count, chunk_size):
    """Parameters for a test, each a range of seeds, so that pytest-xdist can spread them."""
    first = int(os.environ.get("GENERATED_SEED", 0))
    seeds = range(first, first + int(os.environ.get(variable, default_count)))
    chunks = [seeds[start : start + chunk_size] for start in range(0, len(seeds), chunk_size)]
    return [pytest.param(chunk, id=f"{chunk[0]}-{chunk[-1]}") for chunk in chunks]


class Findings:
    """Collects differences, so that one run shows every kind, each with its shortest example."""

    def __init__(self, variable):
        self._variable = variable
        self._by_kind = defaultdict(dict)

    def add(self, seed, description, differences):
        for kind, detail in differences:
            self._by_kind[kind].setdefault(seed, (description, detail))

    def fail_if_any(self):
        if self._by_kind:
            pytest.fail(self._report(), pytrace=False)

    def _report(self):
        examples = defaultdict(list)
        for kind, cases in sorted(self._by_kind.items()):
            seed = min(cases, key=lambda seed: len(cases[seed][0]))
            description, detail = cases[seed]
            examples[f"GENERATED_SEED={seed} {self._variable}=1\n{description}"].append(
                f"* {kind} (seeds {', '.join(map(str, cases))})\n{indent(detail.strip(), '  ')}"
            )
        return "\n\n".join("\n".join([example, *kinds]) for example, kinds in examples.items())
