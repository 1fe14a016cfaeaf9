"""The table in docs/ops.md is complete."""

import re
from importlib.metadata import entry_points
from pathlib import Path

from ops_plugin.ops.methods import AllMethods

OPS_MD = Path(__file__).parents[2] / "docs" / "ops.md"


def names_in_the_table():
    introduction = OPS_MD.read_text(encoding="utf-8").partition("\n## ")[0]
    rows = [line for line in introduction.splitlines() if line.startswith("|")]
    return set(re.findall(r"`([\w.]+)[`(]", "\n".join(rows)))


def test_the_table_names_every_method():
    assert {name for name in dir(AllMethods) if not name.startswith("_")} - names_in_the_table() == set()


def test_the_table_names_exactly_the_registered_layers():
    def ours(names):
        return {name for name in names if name.startswith("ops_plugin.")}

    assert ours(entry_points(group="thinc_layers").names) == ours(names_in_the_table()) != set()
