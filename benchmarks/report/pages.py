"""Putting the generated text between the markers of the pages."""

import re
from collections import defaultdict
from pathlib import Path

from . import chart, headlines, losses, machines
from .contents import TABLES
from .saved import Saved

END = "<!-- results:end -->"


def fill(page: Path, blocks: dict[str, str]) -> str:
    """The page's text, with each block in place of what is between its marker and the next END."""
    text = page.read_text(encoding="utf8")
    for name, block in blocks.items():
        start = f"<!-- results:{name} -->"
        before, _, rest = text.partition(start)
        # Without its own END, a block would swallow the prose as far as the next block's.
        next_marker = re.search(r"<!-- results:.*? -->", rest)
        if not next_marker or next_marker[0] != END:
            raise ValueError(f"{page} needs the line {start}, then {END}")
        text = f"{before}{start}\n\n{block}\n\n{rest[next_marker.start() :]}"
    return text


def benchmark_pages(saved: Saved, entry_page: Path) -> dict[Path, str]:
    """The new text of the entry page, of the pages in the folder of the same name, and of the chart."""
    tables = {name: build(saved) for name, build in TABLES.items()}
    blocks = defaultdict(dict)
    blocks[entry_page] = {"losses": losses.summarize(tables), "machines": machines.summarize(tables.values())}
    for name, table in tables.items():
        topic, _, marker = name.partition("/")
        blocks[entry_page.with_suffix("") / f"{topic}.md"][marker] = str(table)
    texts = {page: fill(page, its_blocks) for page, its_blocks in blocks.items()}
    if chosen := headlines.choose(saved):
        texts[entry_page.with_name("speed.svg")] = chart.draw(chosen)
    return texts


def readme(saved: Saved, page: Path) -> str:
    return fill(page, {"start": str(headlines.table(headlines.choose(saved)))})
