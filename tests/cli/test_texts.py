"""Plain text and JSON Lines as the first release read them, and what holds for every format."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import spacy
from spacy.tokens import DocBin

from ops_plugin.cli.errors import InputError
from ops_plugin.cli.texts import check_lengths, read_texts
from ops_plugin.cli.texts.decoding import FRAGMENT_CHARACTERS

TEXTS = ["The café opens early.", "Zürich is cold\u2028in March 🥶", "{braces} are text too"]
RECORDS = [{"id": 1, "text": text} for text in TEXTS]
JSON_LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
LAYOUTS = {
    "LF": "\n".join,
    "CR": "\r".join,
    "CRLF": lambda lines: "\r\n".join([*lines, ""]),
    "Ctrl-Z": lambda lines: "\r\n".join([*lines, "\x1a"]),
    "joined files": lambda lines: "\n\ufeff".join(lines),
    "blank lines": lambda lines: "\n" * 100 + "\n \t\n\n".join(lines),
    "padded lines": lambda lines: "".join(f" {line}\xa0\n" for line in lines),
}
FILES = {
    "a.txt": "\n".join(TEXTS),
    "a.jsonl": "\n".join(JSON_LINES),
    "a.json": json.dumps(RECORDS, indent=2),
    "strings.json": json.dumps(TEXTS),
    "a.csv": "id,text\n" + "".join(f"1,{text}\n" for text in TEXTS),
    "a.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS),
}
COMPRESSIONS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


class Pipe(io.RawIOBase):
    """Standard input that cannot seek, and gives no more than one of the chunks at a time."""

    def __init__(self, chunks):
        self.chunks, self.rest, self.n_bytes_read = iter(chunks), b"", 0

    def readable(self):
        return True

    def readinto(self, buffer):
        self.rest = self.rest or next(self.chunks, b"")
        size = min(len(buffer), len(self.rest))
        buffer[:size], self.rest = self.rest[:size], self.rest[size:]
        self.n_bytes_read += size
        return size


@pytest.fixture
def pipe_in(monkeypatch):
    def connect(chunks):
        pipe = Pipe(chunks)
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(pipe)))
        return pipe

    return connect


@pytest.fixture(scope="module")
def samples():
    doc_bin = DocBin(docs=spacy.blank("xx").pipe([*TEXTS, ""]))
    return {name: content.encode() for name, content in FILES.items()} | {"a.spacy": doc_bin.to_bytes()}


def contents(path, **options):
    return [text.content for text in read_texts(Path(path), **options).texts]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def forever(first, repeated):
    yield first.encode()
    while True:
        yield repeated.encode() * 1000


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "lines"),
    [("my texts", TEXTS), ("a.JSONL", JSON_LINES), ("a.json", JSON_LINES), ("a.txt", JSON_LINES)],
)
def test_encodings_and_layouts_of_the_first_release(name, lines, layout, tmp_path):
    content = LAYOUTS[layout](lines)
    assert contents(write(tmp_path / name, content)) == TEXTS
    for encoding in ENCODINGS:
        assert contents(write(tmp_path / name, f"\ufeff{content}".encode(encoding))) == TEXTS


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("unpacked by the browser.gz", TEXTS),
        ("a.txt", ["BZh9 starts no archive", "%PDF- is a signature"]),
        ("a.txt", ["%PDF- is a signature", "PK"]),
        ("a.txt", ["[1] A footnote", '["a", "list"]']),
        ("a.txt", ["Call, text, or write to us", "One, two, three"]),
        ("a.txt", ["a", "word " * FRAGMENT_CHARACTERS + "end", "Ctrl-Z\x1a", "z\x0cz\x85z"]),
    ],
)
def test_lines_that_look_like_something_else_stay_lines(name, lines, tmp_path, pipe_in, caplog):
    assert contents(write(tmp_path / name, "\n".join(lines))) == lines
    pipe_in(["\n".join(lines).encode()])
    assert contents("-") == lines
    assert not caplog.records


@pytest.mark.parametrize(("sample", "kind"), [("a.tsv", "a table"), ("a.json", "JSON")])
def test_a_table_or_array_under_another_suffix_needs_a_field(sample, kind, tmp_path, caplog):
    # Excel saves "Unicode text" so: UTF-16, with tabs, as a .txt file.
    path = write(tmp_path / "export.txt", FILES[sample].encode("utf-16"))
    assert contents(path, field="text") == TEXTS
    assert not caplog.records
    assert contents(path) == [line.strip() for line in FILES[sample].strip().split("\n")]
    assert f"export.txt is read as plain text, but it starts like {kind}" in caplog.text


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_texts_are_not_normalized(name, tmp_path):
    texts = ["[1] Zu\u0308rich", "10\xa0km \u2013 isn\u2019t far", "東京 👨\u200d💻\t47 ℃"]
    lines = {"a.txt": texts, "a.jsonl": [json.dumps({"text": t}) for t in texts], "a.csv": ["text", *texts]}
    assert contents(write(tmp_path / name, "\n".join(lines[name]))) == texts


@pytest.mark.parametrize("suffix", ["", *COMPRESSIONS])
def test_every_format_from_a_file_and_from_a_slow_pipe(suffix, samples, tmp_path, pipe_in):
    for name, data in samples.items():
        data = COMPRESSIONS.get(suffix, bytes)(data)
        assert contents(write(tmp_path / f"{name}{suffix}".upper(), data)) == TEXTS
        pipe_in(bytes([byte]) for byte in data)
        assert contents("-") == TEXTS


@pytest.mark.parametrize("compress", COMPRESSIONS.values())
def test_joined_and_misnamed_archives(compress, tmp_path):
    data = compress(b"one\n") + compress(b"two\n")
    for name in ("a.txt", "a.txt.gz", "a.xz"):
        assert contents(write(tmp_path / name, data)) == ["one", "two"]


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_broken_archives(suffix, tmp_path):
    data = COMPRESSIONS[suffix]("".join(f"Line {number}\n" for number in range(1000)).encode())
    path = tmp_path / f"a.txt{suffix}"
    with pytest.raises(InputError, match=f"a.txt{suffix}: the {suffix} data is cut short"):
        read_texts(write(path, data[:-20]))
    with pytest.raises(InputError, match=f"a.txt{suffix}: the {suffix} data is damaged"):
        read_texts(write(path, data[:10] + b"\xff" * 20 + data[30:]))
    with pytest.raises(InputError, match=f"Despite its name, it is not a {suffix} file"):
        read_texts(write(path, data[10:]))


def test_a_python_without_lzma_reads_the_rest(tmp_path, monkeypatch):
    path = write(tmp_path / "a.xz", lzma.compress(b"one"))
    monkeypatch.setitem(sys.modules, "lzma", None)
    assert contents(write(tmp_path / "a.gz", gzip.compress(b"one"))) == ["one"]
    with pytest.raises(InputError, match="this Python has no lzma module"):
        read_texts(path)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "one")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "one\r\n\r\ncafé au lait".encode("cp1252"), "line 3: byte 0xe9 is not valid UTF-8"),
        ("a.txt", b"one\n" * 5000 + b"\xff", "line 5001: byte 0xff is not valid UTF-8"),
        ("a.txt", b"\xef\xbb\xbfone\ncaf\xc3", r"line 2: byte 0xc3 is not valid UTF-8\."),
        ("a.txt", "one\ntwo".encode("utf-16")[:-1], "line 2: byte 0x6f is not valid UTF-16"),
        ("a.txt", "one\n\ud800a".encode("utf-16", "surrogatepass"), "line 2: .* not valid UTF-16"),
        ("a.txt", "one\n".encode("utf-32") + b"\x7f" * 4, "line 2: byte 0x7f is not valid UTF-32"),
        *[("a.txt", "one".encode(name), "line 1: .*with no byte-order mark") for name in ENCODINGS[1:]],
        ("a.txt", b"one\ntwo\0", "line 2: found a NUL byte"),
        ("a.csv", b"id;text\n1;caf\xe9", "line 2: byte 0xe9"),
        ("a.json", b'[\n"caf\xe9"]', "line 2: byte 0xe9"),
        *[(name, b" \n\n", "holds no text") for name in FILES],
        ("a.bz2", bz2.compress(b""), "holds no text"),
        ("a.conllu.gz", gzip.compress(b"1\tOne"), "not supported"),
        ("a.spacy", b"plain text", "not a .spacy file"),
        ("a.xlsx", zipped("[Content_Types].xml"), "is not text: it is an Excel workbook"),
        ("a.csv", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "is not text: it is an Excel workbook"),
        ("a.gz", zipped("a.txt"), "it is a zip archive.* it is not a .gz file"),
        ("a.tar.gz", gzip.compress(tarfile.TarInfo("a.txt").tobuf()), "it is a tar archive"),
        ("a.gz", gzip.compress(gzip.compress(b"one")), "it is compressed twice"),
        ("a.pkl", pickle.dumps(TEXTS), "it is a Python pickle"),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\xcf\xd3", "it is a PDF document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_line_and_cause(name, data, message, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_texts(write(tmp_path / name, data))


def test_paths_that_cannot_be_opened(tmp_path):
    with pytest.raises(InputError, match="missing.txt: No such file"):
        read_texts(tmp_path / "missing.txt")
    with pytest.raises(InputError, match="File name too long"):
        read_texts(Path("A text in place of a path. " * 20))


def test_a_field_is_not_ignored(samples, tmp_path):
    for name, data in samples.items():
        with pytest.raises(InputError, match="'body' (field|column)|has no fields"):
            read_texts(write(tmp_path / name, data), field="body")


def test_a_text_past_max_length_is_named(tmp_path):
    texts = read_texts(write(tmp_path / "a.txt", f"short\n\n{'é' * 1001}\n")).texts
    check_lengths(texts, 1001)
    with pytest.raises(InputError, match=r"a.txt, line 3: .*1,001 characters.* 1,000 \(nlp.max_length\)"):
        check_lengths(texts, 1000)


def test_a_folder(tmp_path):
    files = {
        "b.txt": "A whole file\r\nis one text.\r\n",
        "a/2.jsonl.gz": gzip.compress(b'{"body": "two"}\n{"body": "three"}'),
        "a/1.csv": "id,body\n1,one",
        "c.md": "last",
        "empty.txt": "",
    }
    clutter = [".DS_Store", "a/._1.csv", ".git/index", "Thumbs.db", "~$a.xlsx", "b.txt~", "__MACOSX/b.txt"]
    for name, data in (files | dict.fromkeys(clutter, b"\0")).items():
        write(tmp_path / name, data)
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")

    texts = read_texts(tmp_path, field="body").texts
    assert [text.content for text in texts] == ["one", "two", "three", "A whole file\nis one text.", "last"]
    assert [text.origin for text in texts[2:4]] == [f"{tmp_path}/a/2.jsonl.gz, line 2", f"{tmp_path}/b.txt"]

    write(tmp_path / "d.png", b"\x89PNG")
    with pytest.raises(InputError, match="d.png is not text: it is an image"):
        read_texts(tmp_path, field="body")
    with pytest.raises(InputError, match="hidden holds no text"):
        read_texts(write(tmp_path / "hidden" / ".DS_Store", b"\0").parent)


@pytest.mark.parametrize(("max_words", "n_texts"), [(1, 1), (4, 1), (5, 2), (11, 3), (14, 3), (15, 3)])
def test_reading_stops_with_the_text_that_reaches_max_words(max_words, n_texts, samples, tmp_path):
    for name, data in samples.items():
        reading = read_texts(write(tmp_path / name, data), max_words=max_words)
        assert [text.content for text in reading.texts] == TEXTS[:n_texts]
        assert reading.is_cut == (n_texts < len(TEXTS))


def test_a_fault_past_max_words_is_left_unread(tmp_path):
    reading = read_texts(write(tmp_path / "a.jsonl", '{"text": "one"}\n{"te'), max_words=1)
    assert (len(reading.texts), reading.is_cut) == (1, True)


@pytest.mark.parametrize(
    ("first", "repeated", "n_texts"),
    [
        ("", "two words\n", 500),
        ("", "没有空格。\n", 200),
        ("", "x" * 500 + "\n", 100),
        ("", '{"text": "two words"}\n', 500),
        ("[", '{"text": "two words"},', 500),
        ("id,text\n", "1,two words\n", 500),
    ],
    ids=["lines", "Chinese", "no words", "JSON Lines", "array", "table"],
)
def test_an_endless_input_is_cut(first, repeated, n_texts, pipe_in):
    pipe = pipe_in(forever(first, repeated))
    reading = read_texts(Path("-"), max_words=1000)
    assert (len(reading.texts), reading.is_cut) == (n_texts, True)
    assert pipe.n_bytes_read < 4_000_000


def test_an_endless_archive_is_cut(pipe_in):
    member = gzip.compress(b"two words\n" * 1000)
    pipe_in(iter(lambda: member, None))
    assert contents("-", max_words=10_000) == ["two words"] * 5000


@pytest.mark.parametrize(
    ("first", "repeated", "message"),
    [
        ("one\n", "word ", "line 2: the line"),
        ('{"text": "one"}\n{"text": "', "word ", "line 2: the line"),
        ('[{"text": "one"},\n{"text": "', "word ", "line 2: the JSON value"),
        ('id,text\n1,"', "word " * 200 + "\n", "line 2: the row"),
    ],
    ids=["lines", "JSON Lines", "array", "table"],
)
def test_an_endless_record_is_refused(first, repeated, message, pipe_in):
    pipe = pipe_in(forever(first, repeated))
    with pytest.raises(InputError, match=f"standard input, {message} is longer than 20,000,000 characters"):
        read_texts(Path("-"))
    assert pipe.n_bytes_read < 21_000_000


def test_an_overlong_file_in_a_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ops_plugin.cli.texts.text.MAX_RECORD_CHARACTERS", 10)
    with pytest.raises(InputError, match="a.txt, line 3: the file is longer than 10 characters"):
        read_texts(write(tmp_path / "a.txt", "one\n" * 5).parent)


def test_importing_needs_no_spacy():
    program = "import sys, ops_plugin.cli.texts; sys.exit('spacy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
