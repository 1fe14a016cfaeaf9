from spacy.tokens import Doc
from spacy.vocab import Vocab

from ops_plugin.cli.agreement import Agreement, collect_annotations, measure_agreement
from ops_plugin.cli.compare import format_share


def annotations(**labels):
    return [collect_annotations(Doc(Vocab(), words=["Oslo", "greets", "Lima"], **labels))]


def test_each_difference_is_counted():
    deps = ["nsubj", "ROOT", "dobj"]
    reference = annotations(tags=["N", "V", "N"], heads=[1, 1, 1], deps=deps, ents=["B-GPE", "O", "O"])
    other = annotations(tags=["V", "N", "N"], heads=[1, 1, 0], deps=deps, ents=["B-GPE", "O", "B-GPE"])
    expected = {
        "Tags": Agreement(1, 3),
        "Arcs": Agreement(2, 3),
        "Sentences": Agreement(1, 1),
        "Entities": Agreement(1, 2),
    }
    assert measure_agreement(reference, other) == measure_agreement(other, reference) == expected


def test_only_full_agreement_prints_as_100_percent():
    assert format_share(Agreement(999_999, 1_000_000)) == "99.99%"
    assert format_share(Agreement(7, 7)) == "100.00%"
