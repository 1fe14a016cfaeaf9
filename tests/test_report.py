"""The benchmark pages, the README's table and the chart say what the saved results say."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.report import chart, headlines, losses, pages, pipelines, sweep, training
from benchmarks.report.contents import TABLES
from benchmarks.report.saved import SUPERSEDED, Saved
from benchmarks.results import RESULTS

ROOT = Path(__file__).parents[1]
ENTRY_PAGE = ROOT / "docs" / "benchmarks.md"
STALE = "is stale: run python -m benchmarks.report"
SCORECARD_WORDS = re.compile(r"\b(bars?|meets?|met|miss(es|ed|ing)?|turn(s|ed|ing)?|ours?)\b", re.IGNORECASE)


@pytest.fixture(scope="module")
def saved():
    return Saved(RESULTS)


@pytest.fixture(scope="module")
def generated(saved):
    return pages.benchmark_pages(saved, ENTRY_PAGE)


@pytest.fixture
def save(tmp_path):
    """Adds a file of results, and gives all those that there are so far."""

    def add(benchmark, rows, card="Card", time="2000-01-01"):
        contents = {"runs": [{"time": time, "card": card}], "rows": [row | {"run": time} for row in rows]}
        (tmp_path / f"{benchmark}-{card}.json").write_text(json.dumps(contents))
        return Saved(tmp_path)

    return add


def timed(name, ours, stock, unit="ms"):
    return {"name": name, "unit": unit, "values": {"ours": ours, "stock": stock}}


def listed_losses(saved):
    """The cells of each line in the table of losses."""
    text = losses.summarize({name: build(saved) for name, build in TABLES.items()})
    return [line.strip("| ").split(" | ") for line in text.splitlines()[2:]]


def test_the_pages_and_the_chart_are_what_the_results_give(generated):
    assert set(generated) == {ENTRY_PAGE, ROOT / "docs" / "speed.svg", *ROOT.glob("docs/benchmarks/*")}
    for path, text in generated.items():
        assert path.read_text(encoding="utf8") == text, f"{path} {STALE}"
    # A marker that the report does not know would keep its old table for ever.
    assert sum(text.count(pages.END) for text in generated.values()) == len([*TABLES, "losses", "machines"])


def test_the_readme_is_what_the_results_give(saved):
    readme = ROOT / "README.md"
    assert readme.read_text(encoding="utf8") == pages.readme(saved, readme), f"{readme} {STALE}"


def test_no_page_reads_as_a_scorecard(saved, generated):
    for text in [*generated.values(), str(headlines.table(headlines.choose(saved)))]:
        assert not SCORECARD_WORDS.search(text)


def test_every_saved_row_is_shown_unless_another_stands_for_it(saved):
    shown = {row["name"] for build in TABLES.values() for row in build(saved).rows}
    # The training rows have a copy of the seeds' scores.
    files = [path for path in RESULTS.glob("*.json") if not path.name.startswith("seeds-")]
    names = {row["name"] for path in files for row in json.loads(path.read_text())["rows"]}
    # A load on the server has one line for all its sides.
    other_sides = {name for name in names if re.match("server/(stock|cpu)/", name)}
    assert names - shown - other_sides <= SUPERSEDED
    assert not shown & SUPERSEDED


@pytest.mark.parametrize(("earlier", "later"), [("A", "B"), ("B", "A")])
def test_the_later_run_is_shown_even_if_it_is_worse_and_each_line_names_its_card(save, earlier, later):
    save("pipelines", [timed("whole/new text", 1, 9), timed("whole/new web text", 2, 5)], earlier)
    saved = save("pipelines", [timed("whole/new text", 2, 6)], later, "2000-01-02")
    assert str(pipelines.speed(saved)).splitlines()[2:] == [
        f"| New text (ms) | 2 | 6 | 3.0x | {later} |",
        f"| New web text (ms) | 2 | 5 | 2.5x | {earlier} |",
        "",
        "<sub>A and B; 2000-01-01 to 2000-01-02</sub>",
    ]


def test_the_chart_and_the_readme_have_the_same_groups_and_ratios(save):
    save("pipelines", [timed("whole/new text", 2, 8), timed("train/parser", 1, 9)])
    save("transformers", [timed("speed/paragraphs, float32", 2, 6) | {"weights": "random"}])
    save("training", [{"name": "four components/float32", "seconds": [10, 50]}])
    loads = [
        {"name": f"server/{side}/32", "side": side, "clients": 32, "refused": 0, "per_second": rate}
        for side, rate in (("ours", 200), ("stock", 100))
    ]
    chosen = headlines.choose(save("serving", loads))
    expected = [
        ("CNN pipeline", "New text", "4.0x"),
        ("Transformer pipeline", "Paragraphs, float32, random weights", "3.0x"),
        ("Training", "CNN, a whole spacy train", "5.0x"),
        ("Serving", "CNN, HTTP server, 32 clients", "2.0x"),
    ]
    lines = [line.cells for line in headlines.table(chosen).lines]
    assert [(group, work.partition(" (")[0], ratio) for group, work, *_, ratio in lines] == expected
    svg = ElementTree.fromstring(chart.draw(chosen))
    title, *texts, _baseline = (node.text for node in svg if node.text)
    assert title.endswith("on Card")
    assert texts == [text for line in expected for text in line]
    _paper, *lengths = (int(node.get("width")) for node in svg if node.tag.endswith("rect"))
    assert [length / lengths[-1] for length in lengths] == pytest.approx([2, 1.5, 2.5, 1], abs=0.02)


def test_losses_and_small_gains_are_listed_even_with_no_known_cause(save):
    slower, barely_faster, faster = (
        timed(f"train/{name}", 10, stock) for name, stock in (("a", 5), ("b", 11), ("c", 13))
    )
    larger, smaller = (
        timed(f"memory/training {name}", 10, stock, "MiB") for name, stock in (("a", 9), ("b", 11))
    )
    saved = save("pipelines", [slower, barely_faster, faster, larger, smaller])
    assert [cells[1:] for cells in listed_losses(saved)] == [
        ["speed", "**0.50x** against thinc's CupyOps (a)", "Not profiled"],
        ["speed", "**1.10x** against thinc's CupyOps (b)", "Not profiled"],
        ["memory", "**0.90x** against thinc's CupyOps (training a)", "Not profiled"],
    ]


def test_lower_mean_scores_are_listed_with_their_cause(save):
    rows = [
        {"name": f"{name}/float32", "metric": "f", "ours": ours, "stock": [50, 52], "repeats": True}
        for name, ours in (("ner", [53, 47]), ("parser", [49, 55]))
    ]
    saved = save("training", rows)
    assert training.seeds(saved).lines[0].cells[3:5] == ["50.00 (47.00 to 53.00)", "51.00 (50.00 to 52.00)"]
    ((_, measure, result, cause),) = listed_losses(saved)
    assert (measure, result) == ("score", "**-1.00** against spaCy on the CPU (ner, float32)")
    assert "dropout" in cause


def test_each_family_of_shapes_has_its_errors_and_its_lowest_case(save):
    rows = [
        {"name": "softmax/tiny", "us": [20, 10]},
        {"name": "softmax/odd width", "us": [4, 10]},
        {"name": "softmax/sliced", "us": [90], "stock": "is wrong"},
        {"name": "scatter_add/tiny", "us": [10, 11]},
        {"name": "scatter_add/sliced", "error": "ValueError"},
        {"name": "a case that has gone", "us": [90, 1]},
    ]
    saved = save("sweep", rows)
    assert [line.cells for line in sweep.families(saved).lines] == [
        ["Softmax", "3", "0", "2", "1", "1.50x", "0.50x", "`softmax/tiny`"],
        ["scatter_add", "2", "1", "1", "0", "1.10x", "1.10x", "`scatter_add/tiny`"],
    ]
    assert [cells[2] for cells in listed_losses(saved)] == [
        "**0.50x** against thinc's CupyOps (`softmax/tiny`)"
    ]


@pytest.mark.parametrize(
    "text", ["No markers", "<!-- results:a -->", f"<!-- results:a --> Prose <!-- results:b --> {pages.END}"]
)
def test_a_block_needs_both_of_its_own_markers(tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(ValueError, match="needs the line <!-- results:a -->"):
        pages.fill(page, {"a": "A table"})
