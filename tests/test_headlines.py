"""The README's figures come from the right rows and cards."""

from xml.etree import ElementTree

from benchmarks.report import chart, headlines


def saved(card, time, speedups):
    rows = [
        {"name": name, "unit": "ms", "values": {"ours": 2, "stock": 2 * speedup}, "run": time}
        for name, speedup in speedups.items()
    ]
    return {"runs": [{"time": time, "card": card}], "rows": rows}


def test_new_text_comes_first_and_each_figure_names_the_card_that_measured_it_last():
    files = [
        saved("Later", "2001", {"train/parser": 3, "whole/new text": 4, "host/other": 9}),
        saved("Earlier", "2000", {"train/tagger": 5, "train/parser": 6}),
    ]
    expected = [
        ("Whole pipeline, new text", "4.0x", "Later"),
        ("Train a tagger", "5.0x", "Earlier"),
        ("Train a parser", "3.0x", "Later"),
    ]
    in_table = headlines.choose(headlines.IN_TABLE, files)
    assert [(each.label, f"{each.speedup}x", each.card) for each in in_table] == expected
    svg = ElementTree.fromstring(chart.draw(headlines.choose(headlines.IN_CHART, files)))
    _title, *texts, _baseline = (node.text for node in svg if node.text)
    assert texts == [text for line in expected for text in line]
