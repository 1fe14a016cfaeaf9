"""`cuda-ops annotate`. Most tests fork their workers, which then start at once, with the test's patches."""

import csv
import errno
import gzip
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet
import pytest
import spacy
from filelock import FileLock
from typer.testing import CliRunner

from ops_plugin import to_arrow
from ops_plugin.cli.annotate import Loader
from ops_plugin.cli.app import app
from ops_plugin.cli.user_code import import_code
from ops_plugin.corpus import job, worker
from ops_plugin.corpus.errors import InputError
from ops_plugin.corpus.parts import Corpus
from ops_plugin.corpus.reading import Source
from ops_plugin.device.cuda import gpu

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

CODE = """
import os, signal, time
from pathlib import Path
from spacy.language import Language

@Language.factory("obedient")
def create_obedient(nlp, name):
    with (Path(__file__).parent / "loads").open("a") as loads:
        loads.write("x")
    is_lost = False

    def obey(doc):
        nonlocal is_lost
        order, _, flag = doc.text.partition(" ")
        if order in ("die", "lose") and not (flag and os.path.exists(flag)):
            if flag:
                Path(flag).touch()
            if order == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            is_lost = True
        if order == "raise" or is_lost:
            raise ValueError("as you wish")
        if order == "Sleep":
            time.sleep(0.01)
        return doc

    return obey
"""
TEXTS = [f"Text {number}. It has two sentences." for number in range(40)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotating")
    (folder / "code.py").write_text(CODE)
    import_code(folder / "code.py")
    nlp = spacy.blank("xx")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("obedient")
    nlp.to_disk(folder / "pipeline")
    return folder


@pytest.fixture
def annotate(home, tmp_path, monkeypatch):
    """Gives what the command printed. Each part has a few rows."""
    forking = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: forking)
    monkeypatch.setattr(job, "_FEWEST_CHARACTERS", 200)
    monkeypatch.chdir(tmp_path)

    def run(source, *options, status=0, pipeline=home / "pipeline", output="out"):
        arguments = ["annotate", pipeline, source, output, "--device", "cpu", *options]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert not multiprocessing.active_children()
        return result.output

    return run


def lines(texts, name="a.jsonl"):
    with open(name, "w") as file:
        file.writelines(json.dumps(x if isinstance(x, dict) else {"text": x}) + "\n" for x in texts)
    return name


def read(*columns, folder="out"):
    """In the order of the parts' names."""
    return pyarrow.parquet.read_table(folder, columns=list(columns) or None).to_pylist()


def column(name, folder="out"):
    return [row[name] for row in read(name, folder=folder)]


def parts(folder="out"):
    return sorted(name for name in os.listdir(folder) if name.endswith(".parquet"))


def test_the_table_is_that_of_to_arrow_beside_the_inputs_columns(annotate, home):
    printed = annotate(lines({"id": f"{i:03}", "text": text} for i, text in enumerate(TEXTS)), "--workers", 3)
    expected = to_arrow(spacy.load(home / "pipeline"), TEXTS, on_error="record").to_pylist()
    assert read() == [
        {"id": f"{i:03}", "text": TEXTS[i], "source": "a.jsonl", "row": i, **row}
        for i, row in enumerate(expected)
    ]
    assert "0 of 40 rows" in printed and "out has all 40 rows.\nAnnotated 320 words in" in printed
    assert len(parts()) > 3 and os.path.exists("out/_SUCCESS")
    metadata = pyarrow.parquet.read_schema(f"out/{parts()[0]}").metadata
    assert metadata[b"ops_plugin.table_format"] == b"1"
    assert json.loads(metadata[b"ops_plugin.job"])["version of the job's format"] == 1


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_folder_opens_as_one_table(annotate, library):
    annotate(lines(TEXTS))
    assert list(pytest.importorskip(library).read_parquet("out/")["text"]) == TEXTS


def test_a_folder_of_every_format(annotate, tmp_path):
    (tmp_path / "in" / "more").mkdir(parents=True)
    (tmp_path / "in" / "a.csv.gz").write_bytes(gzip.compress(b"id;body\r\n007;One\r\n"))
    (tmp_path / "in" / "b.txt").write_text("Two\n\nThree\n")
    (tmp_path / "in" / "empty.txt").touch()
    lines([{"body": "Four", "stars": 4}], "in/more/c.jsonl")
    pyarrow.parquet.write_table(pyarrow.table({"body": ["Five"], "id": ["x"]}), "in/more/d.parquet")
    annotate("in", "--field", "body", "--columns", "words", "--prefix", "nlp_")
    assert [tuple(row.values()) for row in read("nlp_source", "nlp_row", "id", "stars", "nlp_words")] == [
        ("a.csv.gz", 0, "007", None, ["One"]),
        *[("b.txt", i, None, None, words) for i, words in enumerate([["Two"], [], ["Three"]])],
        ("more/c.jsonl", 0, None, 4, ["Four"]),
        ("more/d.parquet", 0, "x", None, ["Five"]),
    ]


def test_a_tables_values_stay_as_they_are(annotate):
    rows = [["0", "007", " One\r\ntwo ", "1e5", "NA"], ["1", " 8", "", "", "null"]]
    with open("a.csv", "w", newline="") as file:
        csv.writer(file).writerows([["", "id", "text", "x", "x"], *rows])
    annotate("a.csv")
    assert [list(row.values()) for row in read("column (1)", "id", "text", "x", "x (5)")] == rows


def test_parquets_types_stay_as_they_are(annotate):
    values = {"day": date(2020, 1, 2), "price": Decimal("1.50"), "blob": b"\xff", "tags": [{"a": 2**63 - 1}]}
    table = pyarrow.Table.from_pylist([{"text": text, **values} for text in TEXTS])
    table = table.append_column("kind", pyarrow.array(["a", "b"] * 20).dictionary_encode())
    pyarrow.parquet.write_table(table, "a.parquet", row_group_size=7)
    annotate("a.parquet")
    assert read(*table.column_names) == table.to_pylist()


def write_parquet_files(**columns):
    os.mkdir("in")
    for name, values in columns.items():
        pyarrow.parquet.write_table(pyarrow.table({"text": ["A text"], "x": values}), f"in/{name}.parquet")


def test_a_column_may_be_categorical_in_some_files_alone(annotate):
    categorical = pyarrow.array(["a"]).dictionary_encode()
    write_parquet_files(a=categorical, b=["b"], c=categorical)
    annotate("in")
    assert column("x") == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("usual", "other", "cause"),
    [(0.5, 2**53 + 1, 2**53 + 1), (0.5, Decimal("0.1"), "rounded"), ([0.5], [Decimal("0.1")], "rounded")],
)
def test_a_value_that_the_common_type_would_change_is_refused_before_any_work(annotate, usual, other, cause):
    write_parquet_files(a=[usual], b=[other])
    with pytest.raises(InputError, match=f"b.parquet: the column 'x' .*{cause}"):
        Corpus(Source(Path("in")))


def test_jsons_values_stay_as_they_are_or_are_kept_as_json(annotate, monkeypatch):
    monkeypatch.setattr("ops_plugin.corpus.parts._BLOCK_ROWS", 1)
    monkeypatch.setattr("ops_plugin.corpus.json_types.MOST_KEYS", 30)
    typed = {"id": [2**62 + 1, 2], "late": [None, True], "score": [1, 2.5], "tags": [[], [{"a": ["b"]}]]}
    untyped = {"mixed": ["7", 7], "flag": [True, 1.5], "huge": [2**64, 1], "lossy": [2**62 + 1, 0.5]}
    untyped |= {
        "empty": [{}, {}],
        "cut": ["\ud83d", "a"],
        "counts": [dict.fromkeys(map(str, range(31)), 1), {}],
    }
    annotate(lines({"text": "a"} | {key: pair[i] for key, pair in (typed | untyped).items()} for i in (0, 1)))
    assert {key: column(key) for key in typed} == typed
    assert {key: list(map(json.loads, column(key))) for key in untyped} == untyped


def test_bad_rows_get_their_causes(annotate):
    causes = [
        (None, "is null"),
        ("raise", "ValueError: as you wish"),
        ("x" * 1_000_001, "nlp.max_length"),
        (3, "must be a string, not 3"),
        ("\ud83d", "surrogate"),
        ({"id": 1}, "no 'text' field"),
    ]
    printed = annotate(lines([*(text for text, _ in causes), *TEXTS]))
    errors = column("error")
    assert all(cause in error for (_, cause), error in zip(causes, errors, strict=False))
    assert errors[6:] == [None] * 40 and column("text")[6:] == TEXTS
    assert "Rows with a cause in the column error: 6. One is in a.jsonl, row " in printed
    assert "Earlier runs made 46 of them.\nRows with a cause in the column error: 6." in annotate("a.jsonl")


@pytest.mark.parametrize("n_good", [0, 1])
def test_a_job_of_nothing_but_errors_stops_and_leaves_nothing(annotate, n_good, monkeypatch):
    monkeypatch.setattr(job, "_MOST_FAILURES", 50 if n_good else 1000)
    printed = annotate(lines(["raise"] * 200 + TEXTS[:n_good]), status=1)
    assert "nothing but errors came" in printed and 'raise ValueError("as you wish")' in printed
    assert set(os.listdir("out")) <= {".lock"}
    annotate(lines([None] * 200 + TEXTS))
    assert column("row") == list(range(240))


@pytest.mark.parametrize("order", ["die", "lose"])
def test_a_worker_that_dies_or_loses_its_card_costs_only_time(annotate, order):
    printed = annotate(lines([*TEXTS, f"{order} once", *TEXTS]))
    assert printed.count("A worker died") == 1
    assert (column("row"), set(column("error"))) == (list(range(81)), {None})


def test_a_new_worker_does_not_go_on_without_the_card(annotate, monkeypatch):
    def load_on_card_until_a_death(self):
        return load(self)._replace(backend="numpy" if os.path.exists("once") else "cuda")

    load = worker._Annotator._load
    monkeypatch.setattr(worker._Annotator, "_load", load_on_card_until_a_death)
    assert "a worker cannot use the GPU" in annotate(lines([*TEXTS, "die once"]), status=1)


def test_workers_take_the_cards_in_turn(home, monkeypatch):
    taken = []
    monkeypatch.setattr(gpu, "problem", lambda: None)
    monkeypatch.setattr(gpu, "count_cards", lambda: 2)
    monkeypatch.setattr("ops_plugin.activation.activate", lambda device, card: taken.append(card))
    for number in range(3):
        Loader(str(home / "pipeline"), "auto", "float32", None).load(number)
    Loader._set_up.cache_clear()
    assert taken == [0, 1, 0]


def test_no_gpu_is_an_error_or_a_warning(annotate, monkeypatch, capfd):
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: "the driver is missing")
    assert "cannot use the GPU: the driver is missing" in annotate(lines(TEXTS), "--device", "gpu", status=1)
    monkeypatch.setattr("ops_plugin.cli.annotate.print_to_stderr", lambda line: os.write(2, line.encode()))
    annotate("a.jsonl", "--device", "auto", "--workers", 2)
    assert capfd.readouterr().err.count("Warning: the job runs on the CPU: the driver is missing") == 1


def test_a_text_that_kills_every_worker_is_found(annotate):
    annotate(lines([*TEXTS, "die", *TEXTS]), "--workers", 2)
    assert column("error") == [None] * 40 + ["RuntimeError: the text kills its worker (Killed)"] + [None] * 40
    assert column("text")[40] == "die"


def test_workers_that_do_nothing_but_die_stop_the_job(annotate, monkeypatch):
    assert "the workers keep dying (Killed)" in annotate(lines(["die"] * 100), status=1)
    monkeypatch.setattr(worker, "_Annotator", lambda *_: os._exit(3))
    assert "the workers keep dying (exit status 3)" in annotate("a.jsonl", status=1)


def test_the_same_command_finishes_after_a_full_disk(annotate, monkeypatch):
    write = pyarrow.parquet.write_table

    def write_two(table, file, **options):
        if len(parts()) >= 2:
            file.write(b"PAR1")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(table, file, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pyarrow.parquet, "write_table", write_two)
        assert "No space left on device. The same command goes on" in annotate(lines(TEXTS), status=1)
    assert set(os.listdir("out")) - {".lock"} == set(parts()[:2])
    annotate("a.jsonl", "--workers", 2)
    assert column("text") == TEXTS


def test_any_rows_can_be_left_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("ops_plugin.corpus.parts._BLOCK_ROWS", 7)
    corpus, rng = Corpus(Source(lines(TEXTS, tmp_path / "a.jsonl"))), random.Random(0)
    for _ in range(200):
        bounds = sorted(rng.sample(range(41), rng.randint(0, 12)))
        done = [rows for rows in map(range, bounds, bounds[1:]) if rng.random() < 0.5]
        left = [
            each for part in corpus.parts(rng.randint(1, 999), done) for each in part.split(rng.randint(1, 3))
        ]
        assert sorted(row for rows in [*done, *(part.rows for part in left)] for row in rows) == list(
            range(40)
        )
        for rows, blocks in left:
            assert [text for block in blocks for text in block.texts] == TEXTS[rows.start : rows.stop]
            assert [text for block in blocks for text in block.kept["text"].to_pylist()] == [
                TEXTS[i] for i in rows
            ]
            assert blocks[0].first_row == rows.start


@pytest.mark.parametrize("bound", ["_MOST_NEW_STRINGS", "_MOST_CHARACTERS"])
def test_the_pipeline_is_loaded_again_once_it_has_seen_much(annotate, home, bound, monkeypatch):
    monkeypatch.setattr(worker, bound, 0)
    (home / "loads").write_text("")
    annotate(lines(TEXTS))
    assert len((home / "loads").read_text()) == len(parts()) > 3 and column("text") == TEXTS


def test_an_output_from_other_settings_is_refused(annotate, home):
    annotate(lines(TEXTS))
    os.remove(f"out/{parts()[1]}")
    before = parts()
    for option in [
        ("--columns", "words"),
        ("--prefix", "a"),
        ("--precision", "tf32"),
        ("--encoding", "cp1252"),
    ]:
        assert f"out was made with another {option[0]}." in annotate("a.jsonl", *option, status=1)
    assert "another pipeline" in annotate("a.jsonl", "--code", home / "code.py", status=1)
    shutil.copytree(home / "pipeline", "copy")
    os.rename("copy/sentencizer.json", "copy/sentencizer.old")
    with open("copy/sentencizer.json", "w") as file:
        json.dump({"punct_chars": ["!"]}, file)
    assert "another pipeline" in annotate("a.jsonl", pipeline="copy", status=1)
    assert "another input" in annotate(lines(TEXTS[::-1]), status=1)
    os.truncate(f"out/{before[0]}", 10)
    assert f"{before[0]} is damaged" in annotate(lines(TEXTS), status=1)
    assert parts() == before
    os.remove(f"out/{before[0]}")
    annotate("a.jsonl")
    assert column("text") == TEXTS


def test_what_is_refused_before_any_work(annotate, tmp_path):
    def refusal(*arguments, **options):
        printed = annotate(*arguments, status=1, **options)
        assert not os.path.exists("out") or not parts()
        return printed

    assert "column 'row'. Pass a --prefix" in refusal(lines([{"text": "a", "row": 1}]))
    assert "no 'text' field among ['body']" in refusal(lines([{"body": "a"}]))
    assert "holds no text" in refusal(lines([None]))
    assert "No such file" in refusal("missing.txt")
    assert "cannot be read twice" in refusal("-")
    assert "lies within the input" in refusal(".")
    with open(lines(TEXTS), "a") as file:
        file.write('{"text": "cut')
    assert "line 41: not valid JSON" in refusal("a.jsonl")
    pyarrow.parquet.write_table(pyarrow.table({"text": [1]}), "a.parquet")
    assert "holds int64, not strings" in refusal("a.parquet")
    assert "no column 'word'" in refusal(lines(TEXTS), "--columns", "word")
    assert "precision must be one of" in refusal("a.jsonl", "--precision", "half")
    assert "neither an installed package nor a folder" in refusal("a.jsonl", pipeline="absent")
    assert "must be a folder" in refusal("a.jsonl", output="a.parquet")
    with FileLock("out/.lock"):
        assert "another job is writing" in refusal("a.jsonl")
    (tmp_path / "out" / "notes.txt").touch()
    assert "holds other work, such as notes.txt" in refusal("a.jsonl")


def test_an_input_that_changes_during_the_job_stops_it(annotate, monkeypatch):
    claim = job.Output.claim
    monkeypatch.setattr(job.Output, "claim", lambda *arguments: lines(TEXTS[1:]) and claim(*arguments))
    assert "a.jsonl has changed since the job began" in annotate(lines(TEXTS), status=1)


@pytest.mark.parametrize("device", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_real_command_resumes_after_sigkill_and_ctrl_c(home, tmp_path, device):
    texts = [f"Sleep {number} " + "z" * 5000 for number in range(300)]
    source, folder = lines(texts, tmp_path / "a.jsonl"), tmp_path / "out"
    folder.mkdir()
    command = [sys.executable, "-m", "ops_plugin.cli", "annotate", home / "pipeline", source, folder]
    command += ["--code", home / "code.py", "--device", device]
    for stop, number in ((os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)):
        n_before = len(parts(folder))
        process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.PIPE, text=True)
        while len(parts(folder)) == n_before and process.poll() is None:
            time.sleep(0.01)
        stop(process.pid, number)
        # The pipe closes only when the workers have gone too.
        printed = process.communicate(timeout=60)[1]
        assert not (folder / "_SUCCESS").exists() and "Traceback" not in printed
    assert process.returncode == 130 and "The same command goes on" in printed
    subprocess.run([*command, "--workers", "2"], check=True)
    assert column("text", folder) == texts and set(column("error", folder)) == {None}
    assert set(os.listdir(folder)) - {".lock"} == {"_SUCCESS", *parts(folder)}
