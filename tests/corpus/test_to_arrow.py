"""What `to_arrow` takes and how it fails. generated/test_tables.py holds its cells against stock's docs."""

import numpy
import pyarrow
import pytest
import spacy
from rich.progress import Progress
from spacy.language import Language

from ops_plugin import accelerate, activate, deactivate, explain, to_arrow
from ops_plugin.cli.sample import sample_texts, train_sample_pipeline
from ops_plugin.nlp.table_plan import needed_components
from ops_plugin.nlp.tokens import chunks
from ops_plugin.nlp.tokens.tokenizer import TextSource

TEXTS = ["Ada met Bo.", "", "Two  spaces\n"]
WORDS = [["Ada", "met", "Bo", "."], [], ["Two", " ", "spaces", "\n"]]
SAMPLE = [text.content for text in sample_texts()[:4]]
KINDS = {
    "list": list,
    "generator": lambda texts: (text for text in texts),
    "NumPy": lambda texts: numpy.array(texts, object if None in texts else None),
    "Arrow": pyarrow.array,
    "Arrow in chunks": lambda texts: pyarrow.chunked_array([texts[:1], texts[1:]], pyarrow.large_string()),
    "Arrow dictionary": lambda texts: pyarrow.array(texts).dictionary_encode(),
    "pandas": lambda texts: pytest.importorskip("pandas").Series(texts, index=range(len(texts))[::-1]),
    "pandas with NA": lambda texts: pytest.importorskip("pandas").Series(texts, dtype="string"),
    "polars": lambda texts: pytest.importorskip("polars").Series(texts),
}


@Language.factory("picky")
class Picky:
    def __init__(self, nlp, name):
        self.sizes, self.most, self.is_lost = [], 100, False

    def __call__(self, doc):
        return doc

    def pipe(self, docs, batch_size):
        docs = list(docs)
        self.sizes.append(len(docs))
        texts = [doc.text for doc in docs]
        self.is_lost |= "lose the card" in texts
        if len(docs) > self.most:
            raise MemoryError("too many")
        if self.is_lost or "raise" in texts:
            raise KeyError("no such thing")
        return (doc for doc in docs if doc.text != "drop")


@pytest.fixture
def nlp():
    nlp = spacy.blank("xx")
    nlp.add_pipe("picky")
    nlp.max_length = 20
    return nlp


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    train_sample_pipeline(Progress(disable=True)).to_disk(folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def fast(request, trained, tokenized_in_batches):
    activate(request.param)
    yield accelerate(spacy.load(trained))
    deactivate()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input(nlp, kind):
    assert to_arrow(nlp, KINDS[kind](TEXTS))["words"].to_pylist() == WORDS
    table = to_arrow(nlp, KINDS[kind]([*TEXTS, None]), on_error="record")
    assert table["words"].to_pylist() == [*WORDS, None]
    assert table["error"].to_pylist() == [None, None, None, "TypeError: the text is null"]


@pytest.mark.parametrize("texts", [[], [""], ["", ""], [None]])
def test_a_table_without_tokens_has_the_usual_schema(fast, texts):
    table = to_arrow(fast, texts, on_error="record")
    assert table.schema == to_arrow(fast, ["One."], on_error="record").schema
    assert table["ents"].to_pylist() == table["sents"].to_pylist() == [[] if t == "" else t for t in texts]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": "One text."}, "not a str"),
        ({"texts": pyarrow.table({"text": TEXTS})}, "one column of strings, not a Table"),
        ({"texts": ["one", 2]}, "the text in row 1 is of type int"),
        ({"texts": ["one", "x" * 21]}, "row 1 has 21 characters, and nlp.max_length is 20"),
        ({"nlp": "en_core_web_sm"}, "expected a spaCy Language"),
        ({"columns": "words"}, "must be a list"),
        ({"columns": ["word"]}, "no column 'word'"),
        ({"columns": []}, "at least one"),
        ({"columns": ["cats"]}, "needs a component"),
        ({"columns": ["sents"]}, "E030"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"on_error": "skip"}, "on_error must be"),
    ],
)
def test_bad_arguments(nlp, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        to_arrow(**{"nlp": nlp, "texts": TEXTS, **options})


def test_a_bad_text_costs_only_its_own_row(nlp):
    bad = {
        "raise": "KeyError",
        "drop": "dropped",
        "x" * 21: "21 characters",
        "\ud800": "UnicodeEncodeError",
        b"bytes": "of type bytes",
    }
    rows = to_arrow(nlp, [each for text in bad for each in (text, "a b")], on_error="record").to_pylist()
    assert (
        rows[1::2] == [{"words": ["a", "b"], "spaces": [True, False], "offsets": [0, 2], "error": None}] * 5
    )
    for row, cause in zip(rows[::2], bad.values(), strict=True):
        assert cause in row.pop("error") and set(row.values()) == {None}
    with pytest.raises(KeyError):
        to_arrow(nlp, ["one", "raise"])


def test_no_row_takes_the_blame_once_every_text_fails(nlp):
    with pytest.raises(RuntimeError, match="now fails on a text that it has annotated before: KeyError"):
        to_arrow(nlp, ["one", "lose the card", "two"], batch_size=1, on_error="record")


def test_a_batch_that_runs_out_of_memory_is_halved(nlp):
    picky, texts = nlp.get_pipe("picky"), list("abcdefgh")
    picky.most = 2
    assert to_arrow(nlp, texts)["words"].to_pylist() == [[text] for text in texts]
    assert picky.sizes == [8, 4, 2, 2, 4, 2, 2]
    picky.most = 0
    with pytest.raises(MemoryError):
        to_arrow(nlp, texts)


def test_a_card_that_runs_out_of_memory_gets_half_the_batch(fast, trained, monkeypatch):
    texts, tagger = SAMPLE, type(fast.get_pipe("tagger"))
    expected, run = to_arrow(fast, texts), tagger._run

    def run_few(self, tokens, batch_size):
        if len(tokens) > 1:
            raise MemoryError
        return run(self, tokens, batch_size)

    monkeypatch.setattr(tagger, "_run", run_few)
    assert to_arrow(fast, texts).equals(expected)


@pytest.fixture
def split_batches(monkeypatch):
    """Each batch that the tokenizer cuts into chunks. Small ones would be replayed, with no reading ahead."""
    found, split = [], chunks.Chunks
    monkeypatch.setattr("ops_plugin.fusion.size_classes.MOST_ROWS", 0)
    monkeypatch.setattr(chunks, "Chunks", lambda texts: found.append(texts) or split(texts))
    return found


def test_a_batch_reads_ahead_but_its_halves_do_not(fast, split_batches, monkeypatch):
    ner = fast.get_pipe("ner")
    run, halved = ner._run, SAMPLE[:2]

    def run_few(tokens, batch_size):
        run(tokens, batch_size)
        if list(map(tokens.text, range(len(tokens)))) == halved:
            raise MemoryError

    expected = to_arrow(fast, SAMPLE)
    split_batches.clear()
    monkeypatch.setattr(ner, "_run", run_few)
    assert to_arrow(fast, SAMPLE, batch_size=2).equals(expected)
    assert split_batches == [halved, SAMPLE[2:], halved[:1], halved[1:], SAMPLE[2:]]


def test_a_text_that_the_tokenizer_fails_on_harms_no_earlier_batch(fast, split_batches):
    def token_match(string):
        if string == "poison":
            raise KeyError(string)

    fast.tokenizer.token_match = token_match
    table = to_arrow(fast, [*SAMPLE[:3], "some poison"], batch_size=2, on_error="record")
    assert split_batches[1][-1] == "some poison"
    assert table["error"].to_pylist() == [None, None, None, "KeyError: 'poison'"]
    assert table[:3].equals(to_arrow(fast, SAMPLE[:3], on_error="record"))


def test_a_pipeline_on_the_host_keeps_its_own_batch_size(trained, monkeypatch):
    nlp, sizes = spacy.load(trained), []
    nlp.batch_size, pipe = 2, nlp.pipe
    monkeypatch.setattr(
        nlp, "pipe", lambda texts, **options: sizes.append(len(texts)) or pipe(texts, **options)
    )
    to_arrow(nlp, list("abcde"))
    assert sizes == [2, 2, 1]


def test_only_the_components_that_a_column_depends_on_run(trained):
    nlp = spacy.load(trained)
    assert needed_components(nlp, ["words"]) == []
    assert needed_components(nlp, ["tags"]) == ["tagger"]
    # An entity never crosses the start of a sentence.
    assert needed_components(nlp, ["ents"]) == ["parser", "ner"]
    nlp.get_pipe("ner").model.layers.clear()
    assert to_arrow(nlp, TEXTS, columns=["words", "tags"])["words"].to_pylist() == WORDS
    nlp.add_pipe("picky")
    assert needed_components(nlp, ["words"]) == nlp.pipe_names


def test_explain_says_whether_docs_are_made(fast, monkeypatch):
    made, docs = [], TextSource.docs
    monkeypatch.setattr(TextSource, "docs", lambda self: made.append(self) or docs(self))
    to_arrow(fast, SAMPLE)
    assert "to_arrow: makes no docs\n" in explain(fast) and not made
    fast.add_pipe("picky")
    to_arrow(fast, SAMPLE)
    assert "to_arrow: makes docs, for picky\n" in explain(fast) and made
