from spacy.tokens import Doc
from spacy.vocab import Vocab

from ops_plugin.cli.agreement import collect_annotations, measure_likeness
from ops_plugin.cli.printing import format_share
from ops_plugin.cli.results import Agreement, Difference


def annotations(words=("Oslo", "greets", "Lima"), **labels):
    return [collect_annotations(Doc(Vocab(), words=list(words), **labels))]


def test_each_difference_is_counted_and_told():
    deps = ["nsubj", "ROOT", "dobj"]
    cpu = annotations(tags=["V", "V", "N"], heads=[1, 1, 1], deps=deps, ents=["B-GPE", "O", "O"])
    other = annotations(tags=["N", "V", "N"], heads=[1, 1, 0], deps=deps, ents=["B-GPE", "O", "B-GPE"])
    expected = {
        "Tags": Agreement(2, 3),
        "Arcs": Agreement(2, 3),
        "Sentences": Agreement(1, 1),
        "Entities": Agreement(1, 2),
    }
    likeness = measure_likeness(cpu, other, ["line 1"])
    assert likeness.agreement == measure_likeness(other, cpu, ["line 1"]).agreement == expected
    assert likeness.examples[0].differences == [
        Difference("Tags", 0, 4, "Oslo", ["V"], ["N"]),
        Difference("Arcs", 12, 16, "Lima", ['dobj of "greets" at 5'], ['dobj of "Oslo" at 0']),
        Difference("Entities", 12, 16, "Lima", [], ["GPE"]),
    ]


def test_a_second_category_that_crosses_the_threshold_is_a_difference():
    def categorized(**scores):
        doc = Doc(Vocab(), words=["Oslo"])
        doc.cats = scores
        return [collect_annotations(doc)]

    likeness = measure_likeness(categorized(A=0.9, B=0.51), categorized(A=0.9, B=0.49), ["line 1"])
    assert likeness.agreement == {"Top categories": Agreement(1, 1), "Categories over 0.5": Agreement(1, 2)}


def test_examples_are_few_and_short_and_show_where_the_text_differs():
    words = [f"w{i}" for i in range(1000)]
    cpu, other = (annotations(words, tags=["N"] * 500 + [tag] * 500) for tag in "NV")
    likeness = measure_likeness(cpu * 6, cpu + other * 5, list("abcdef"))
    assert likeness.differing_texts == 5
    assert [example.origin for example in likeness.examples] == ["b", "c", "d"]
    example = likeness.examples[0]
    assert [difference.excerpt for difference in example.differences] == ["w500", "w501", "w502"]
    assert "w499 w500 w501" in example.excerpt
    assert len(example.excerpt) < 200


def test_only_full_agreement_prints_as_100_percent():
    assert format_share(Agreement(999_999, 1_000_000)) == "99.99%"
    assert format_share(Agreement(7, 7)) == "100.00%"
