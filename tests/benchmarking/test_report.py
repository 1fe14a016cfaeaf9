"""The benchmark pages, the README's figures and the chart say what the saved results say."""

import re
from xml.etree import ElementTree

import pytest

from benchmarks import results
from benchmarks.report import chart, headlines, losses, pages
from benchmarks.sides import ROOT
from benchmarks.workloads import WORKLOADS

SCORECARD_WORDS = re.compile(r"\b(bars?|meets?|met|miss(es|ed|ing)?|turn(s|ed|ing)?|ours?)\b", re.IGNORECASE)
NEW = headlines.NEW


def timed(name, ours, stock, figure=NEW, card="Card", **more):
    run = {"time": "2000-01-01", "card": card, "versions": {}}
    return {name: {"name": name, "figures": {figure: {"ours": ours, "stock": stock}}, "run": run, **more}}


def cells(markdown):
    return [line.strip("| ").split(" | ") for line in str(markdown).splitlines()[2:] if line.startswith("|")]


def test_the_pages_the_readme_and_the_chart_are_what_the_results_give():
    for path, text in pages.generate(results.latest_rows(results.RESULTS), ROOT).items():
        assert path.read_text(encoding="utf8") == text, f"{path} is stale: run python -m benchmarks report"
        assert path.name in ("README.md", "running.md") or not SCORECARD_WORDS.search(text)


def test_every_saved_row_has_a_workload_and_every_workload_a_table():
    assert set(results.latest_rows(results.RESULTS)) <= set(WORKLOADS)
    text = "".join(page.read_text(encoding="utf8") for page in ROOT.glob("docs/benchmarks/*.md"))
    shown = re.compile("|".join(re.findall(r"<!-- results: \w+ (.*?)(?: ; .*)? -->", text)))
    assert [name for name in WORKLOADS if not shown.fullmatch(name)] == []


def test_each_line_names_its_card_and_says_if_its_answers_were_wrong():
    rows = timed("steps/tagger", 2, 6, "ms", "A") | timed("steps/ner", 2, 5, "ms", "B", agrees=False)
    assert cells(pages.table_for("sides steps/.* ; ms", rows)) == [
        ["tagger", "2", "6", "3.0x", "A"],
        ["ner, **answers differ**", "2", "5", "2.5x", "B"],
    ]


def test_the_range_runs_from_the_pipeline_that_gains_least_to_the_one_that_gains_most():
    rows = timed("pipelines/a", 1, 8) | timed("pipelines/b", 4, 5) | timed("pipelines/c", 1, 17)
    rows |= timed("uses/no pipeline of its own", 1, 1)
    rows |= timed("pipelines/wrong", 1, 99, agrees=False)
    assert headlines.range_sentence(rows).endswith("from **1.25x** (b) to **17x** (c).")


def test_the_chart_runs_from_the_least_gain_to_the_most_and_leaves_out_wrong_answers():
    rows = timed("pipelines/en_core_web_sm", 2, 8) | timed("uses/web text", 2, 12)
    rows |= timed("commands/spacy train", 1, 2, "s") | timed("tables/to_arrow", 1, 9, agrees=False)
    svg = ElementTree.fromstring(chart.draw(headlines.choose(rows)))
    _title, conditions, *texts, _baseline = (node.text for node in svg if node.text)
    assert conditions.endswith("Card, 2000-01-01.")
    assert texts == [
        *("Training", "CNN, a whole spacy train", "2.0x"),
        *("English CNN", "en_core_web_sm, on speeches and novels", "4.0x"),
        *("en_core_web_sm, on web text", "6.0x"),
    ]
    _paper, *lengths = (int(node.get("width")) for node in svg if node.tag.endswith("rect"))
    assert [length / lengths[0] for length in lengths] == pytest.approx([1, 2, 3], abs=0.02)


def test_each_figure_of_the_chart_has_a_workload():
    assert {name for chosen in headlines.CHOSEN.values() for _, name, _ in chosen} <= set(WORKLOADS)


def test_losses_and_small_gains_are_listed_even_with_no_known_cause():
    rows = timed("steps/tagger", 10, 5, "ms") | timed("steps/morphologizer", 10, 11, "ms")
    rows |= (
        timed("steps/spancat", 10, 13, "ms")
        | timed("steps/ner", 10, 9, "MiB")
        | timed("steps/parser", 10, 11, "MiB")
    )
    rows |= timed("steps/wide tagger", 50, 51, "score")
    listed = cells(losses.summarize([("page.md", pages.table_for("sides steps/.* ; .*", rows))]))
    assert [(measure, result.split("**")[1], cause) for _, measure, result, cause in listed] == [
        ("speed", "0.50x", "Not profiled"),
        ("score", "-1.00", "Not profiled"),
        ("speed", "1.10x", "Not profiled"),
        ("memory", "0.90x", "Not profiled"),
    ]


def test_a_family_of_shapes_has_its_counts_and_its_lowest_case():
    rows = {}
    for kind, ours, stock in (("tiny", 20, 10), ("odd width", 4, 10), ("sliced", 90, None)):
        rows |= timed(f"shapes/softmax/softmax/{kind}", ours, stock, "µs")
    assert cells(pages.table_for("shapes shapes/.*", rows)) == [
        ["`softmax`", "3", "2", "1", "1.50x", "0.50x", "`softmax/tiny`"]
    ]


@pytest.mark.parametrize(
    "text", ["<!-- results: a -->", f"<!-- results: a --> Prose <!-- results: b --> {pages.END}"]
)
def test_a_table_needs_an_end_of_its_own(text):
    with pytest.raises(ValueError, match="<!-- results: a --> needs"):
        pages.fill(text, str)
