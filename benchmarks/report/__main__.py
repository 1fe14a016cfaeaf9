"""Write the saved results into the benchmark pages and the README, and draw the chart."""

import argparse
from pathlib import Path

from ..results import RESULTS
from . import pages
from .saved import Saved

ROOT = Path(__file__).parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument(
        "--page",
        type=Path,
        default=ROOT / "docs" / "benchmarks.md",
        help="the entry page; the others are in the folder of the same name",
    )
    parser.add_argument("--readme", type=Path, default=ROOT / "README.md")
    args = parser.parse_args()
    if not any(args.results.glob("*.json")):
        parser.error(f"{args.results} has no saved results")
    try:
        saved = Saved(args.results)
        texts = pages.benchmark_pages(saved, args.page) | {args.readme: pages.readme(saved, args.readme)}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for path, text in texts.items():
        path.write_text(text, encoding="utf8")


if __name__ == "__main__":
    main()
