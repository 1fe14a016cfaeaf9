"""One actor of the Ray Data stage, run in this process with no cluster."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import spacy
from rich.progress import Progress
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import use_ops

from ops_plugin import activation, ray_data
from ops_plugin.cli.sample import train_sample_pipeline
from ops_plugin.corpus import ray_tries
from ops_plugin.device.cuda import share
from ops_plugin.fusion.fusing import precision_of


def stage(doc_column="doc", keeps_errors=False):
    return ray_data._Stage("text", doc_column, None, keeps_errors, 1000)


class Death(BaseException):
    """Stands for the end of the process, after which a note can no longer be erased."""


@pytest.fixture
def notes(monkeypatch):
    """Ray's store, as a dict."""
    kept = {}

    class Note:
        def __init__(self, name):
            self.name = name

        def read(self):
            return kept.get(self.name, [])

        def write(self, *numbers):
            kept[self.name] = numbers

        def erase(self):
            if sys.exc_info()[0] is not Death:
                kept.pop(self.name, None)

    monkeypatch.setattr(ray_tries, "Note", Note)
    return kept


@Language.factory("fussy")
class Fussy:
    def __init__(self, nlp, name):
        pass

    def __call__(self, doc):
        return doc

    def pipe(self, docs, batch_size):
        for doc in docs:
            if doc.text == "raise":
                raise KeyError("no such thing")
            if doc.text == "raise in company" and batch_size > 1:
                raise MemoryError("too many at once")
            if doc.text == "die in company" and batch_size > 1:
                raise Death
            if doc.text == "keep an object":
                doc.user_data["object"] = object()
            if doc.text != "drop":
                yield doc


@pytest.fixture
def actor(notes):
    """Annotates columns as an actor does, in this process."""
    pyarrow = pytest.importorskip("pyarrow")

    def call(columns, **options):
        with use_ops("numpy"):
            annotator = ray_data._Annotator("blank:xx", "emulator", 0, "float32", {}, stage(**options))
            activation.deactivate()
        annotator._maker.nlp.add_pipe("fussy")
        annotator._maker.nlp.max_length = 1000
        return annotator(pyarrow.table(columns))

    return call


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        (["one", None], TypeError, "holds None in the row {'id': 'b', 'text': None}"),
        ([7, 8], TypeError, "holds 7 in the row {'id': 'a', 'text': 7}"),
        ([b"one", b"two"], TypeError, "holds b'one' in the row {'id': 'a',"),
        (
            ["x" * 1000, "y" * 1001],
            ValueError,
            r"1,001 .* 1,000, in the row {'id': 'b', 'text': '[y.]{198}'}",
        ),
        (["one", "raise"], RuntimeError, "the row {'id': 'b', 'text': 'raise'}: KeyError: 'no such thing'"),
        (["one", "keep an object"], RuntimeError, "the row {'id': 'b', .*serialize"),
        (["drop", "two"], RuntimeError, "the row {'id': 'a', .*dropped"),
    ],
)
def test_a_bad_row_is_named(actor, notes, texts, error, message):
    with pytest.raises(error, match=message):
        actor({"id": ["a", "b"], "text": texts})
    assert notes == {}


def test_a_batch_that_is_too_large_is_split_and_a_bad_row_can_go_without_a_doc(actor):
    rows = actor({"text": ["one", "raise in company", "raise"]}, keeps_errors=True).to_pylist()
    assert [row["error"] for row in rows] == [None, None, "KeyError: 'no such thing'"]
    docs = [row["doc"] and Doc(spacy.Vocab()).from_bytes(row["doc"]).text for row in rows]
    assert docs == ["one", "raise in company", None]


def test_actors_check_the_columns(actor):
    with pytest.raises(ValueError, match="already has a column 'error'"):
        actor({"text": ["one"], "error": [1]}, keeps_errors=True)
    with pytest.raises(ValueError, match="no column 'text'"):
        actor({"body": ["one"]})


def test_a_batch_that_kills_only_as_a_whole_fails_the_job(actor, notes):
    texts = ["one", "die in company"]
    for _ in range(2):
        with pytest.raises(Death):
            actor({"text": texts})
    # Another stage on the same texts has a count of its own.
    with pytest.raises(Death):
        actor({"text": texts}, doc_column="second_doc")
    with pytest.raises(RuntimeError, match="killed its actor 2 times, though none .* lower batch_size"):
        actor({"text": texts})
    assert list(notes.values()) == [(1, 0)]


@pytest.mark.parametrize(("gpus", "limits"), [(0.25, [0.25] * 3), (1, [])])
def test_a_share_is_applied_before_loading_and_before_each_batch(notes, gpus, limits, monkeypatch):
    pyarrow = pytest.importorskip("pyarrow")
    applied = []
    monkeypatch.setattr(activation, "activate", Mock())
    monkeypatch.setattr(share, "limit_memory", applied.append)
    annotator = ray_data._Annotator("blank:xx", "gpu", gpus, "float32", {}, stage())
    for _ in range(2):
        annotator(pyarrow.table({"text": ["one"]}))
    assert applied == limits


def test_an_actor_takes_a_narrow_precision(tmp_path):
    train_sample_pipeline(Progress(disable=True)).to_disk(tmp_path)
    with use_ops("numpy"):
        try:
            actor = ray_data._Annotator(str(tmp_path), "emulator", 0, "bfloat16", {}, stage())
        finally:
            activation.deactivate()
    assert precision_of([actor._maker.nlp.get_pipe("tagger").model]) == "bfloat16"


def test_unpickling_an_actor_cannot_start_cuda():
    script = "import sys, ops_plugin.ray_data; print(sorted({'cupy', 'thinc'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
