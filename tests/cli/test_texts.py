"""Plain text and JSON Lines, and what holds for every format."""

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

import pyarrow.parquet
import pytest
import spacy
from spacy.tokens import DocBin

from ops_plugin.cli.texts import check_lengths, read_texts
from ops_plugin.corpus.errors import InputError
from ops_plugin.corpus.reading import Source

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
NOT_TEXT = "this is not utf-8 text. Name its encoding with --encoding"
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
    pyarrow.parquet.write_table(pyarrow.table({"Text": [None, *TEXTS]}), parquet := io.BytesIO())
    binary = {"a.spacy": doc_bin.to_bytes(), "a.parquet": parquet.getvalue()}
    return {name: content.encode() for name, content in FILES.items()} | binary


def read(path, max_words=100_000, **options):
    return read_texts(Source(Path(path), **options), max_words)


def contents(path, **options):
    return [text.content for text in read(path, **options).texts]


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def forever(first, repeated):
    yield (first + repeated).encode()
    while True:
        yield repeated.encode() * 1000


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "lines"),
    [("my texts", TEXTS), ("a.JSONL", JSON_LINES), ("a.json", JSON_LINES)],
)
def test_encodings_and_layouts(name, lines, layout, tmp_path):
    content = LAYOUTS[layout](lines)
    assert contents(write(tmp_path / name, content)) == TEXTS
    for encoding in ENCODINGS:
        assert (
            contents(write(tmp_path / name, f"\ufeff{content}".encode(encoding)), encoding=encoding) == TEXTS
        )


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["BZh9 starts no archive", "%PDF- is a signature"]),
        ("a.txt", ["%PDF- is a signature", "PK"]),
        ("a.txt", ["[1] A footnote", '["a", "list"]']),
        ("a.txt", ["Call, text, or write to us", "One, two, three"]),
        ("a.txt", ["a", "word " * 2**16 + "end", "Ctrl-Z\x1a", "z\x0cz\x85z"]),
    ],
)
def test_lines_that_look_like_something_else_stay_lines(name, lines, tmp_path, pipe_in, caplog):
    assert contents(write(tmp_path / name, "\n".join(lines))) == lines
    pipe_in(["\n".join(lines).encode()])
    assert contents("-") == lines
    assert not caplog.records


@pytest.mark.parametrize("sample", ["a.tsv", "a.csv", "a.json", "a.jsonl", "strings.json"])
def test_a_table_or_json_under_another_suffix_needs_a_format(sample, tmp_path):
    path = write(tmp_path / "export.txt", FILES[sample])
    with pytest.raises(InputError, match="export.txt starts like JSON or a table. Pass --format"):
        read(path)
    assert contents(path, format=sample.split(".")[1]) == TEXTS
    assert contents(path, format="txt") == [line.strip() for line in FILES[sample].strip().split("\n")]


def test_an_unknown_format_or_encoding_is_named(tmp_path):
    path = write(tmp_path / "a.txt", "café".encode("cp1252"))
    assert contents(path, encoding="cp1252") == ["café"]
    with pytest.raises(InputError, match="--format must be one of txt, .* not 'xlsx'"):
        read(path, format="xlsx")
    with pytest.raises(InputError, match="unknown encoding: ansii"):
        read(path, encoding="ansii")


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
        assert contents("-", format=name.split(".")[1] + suffix) == TEXTS


@pytest.mark.parametrize(("suffix", "compress"), COMPRESSIONS.items())
def test_joined_archives(suffix, compress, tmp_path):
    path = write(tmp_path / f"a{suffix}", compress(b"one\n") + compress(b"two\n"))
    assert contents(path) == contents(path, format="txt") == ["one", "two"]


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_broken_archives(suffix, tmp_path):
    data = COMPRESSIONS[suffix]("".join(f"Line {number}\n" for number in range(1000)).encode())
    path = tmp_path / f"a.txt{suffix}"
    with pytest.raises(InputError, match=f"a.txt{suffix} cannot be read: Compressed file ended before"):
        read(write(path, data[:-20]))
    for damaged in (data[:10] + b"\xff" * 20 + data[30:], data[10:]):
        with pytest.raises(InputError, match=f"a.txt{suffix} cannot be read: .+"):
            read(write(path, damaged))


def test_a_python_without_lzma_reads_the_rest(tmp_path, monkeypatch):
    path = write(tmp_path / "a.xz", lzma.compress(b"one"))
    monkeypatch.setitem(sys.modules, "lzma", None)
    assert contents(write(tmp_path / "a.gz", gzip.compress(b"one"))) == ["one"]
    with pytest.raises(InputError, match="a.xz cannot be read: .*lzma"):
        read(path)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(member, "one")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "one\r\n\r\ncafé au lait".encode("cp1252"), f"line 3: {NOT_TEXT}"),
        ("a.txt", b"one\n" * 5000 + b"\xff", f"line 5001: {NOT_TEXT}"),
        ("a.txt", b"\xef\xbb\xbfone\ncaf\xc3", f"line 2: {NOT_TEXT}"),
        *[("a.txt", "one".encode(name), f"line 1: {NOT_TEXT}") for name in [*ENCODINGS[1:], "utf-16"]],
        ("a.txt", b"one\ntwo\0", f"line 2: {NOT_TEXT}.* remove the NUL characters"),
        ("a.jsonl", b'[\n"one"]', "line 1: not valid JSON .* one array with --format json"),
        ("a.csv", b"id;text\n1;caf\xe9", f"line 2: {NOT_TEXT}"),
        ("a.json", b'[\n"caf\xe9"]', f"line 2: {NOT_TEXT}"),
        *[(name, b" \n\n", "holds no text") for name in FILES],
        ("a.bz2", bz2.compress(b""), "holds no text"),
        ("a.conllu.gz", gzip.compress(b"1\tOne"), "not supported"),
        ("a.spacy", b"plain text", "cannot be read: .*DocBin"),
        ("a.parquet", b"plain text", "cannot be read: .*Parquet"),
        ("a.xlsx", zipped("[Content_Types].xml"), "A workbook, .* must be exported"),
        ("a.gz", b"unpacked by the browser", "Not a gzipped file"),
        ("a.tar.gz", gzip.compress(tarfile.TarInfo("a.txt").tobuf()), "an archive must be"),
        ("a.pkl", pickle.dumps(TEXTS), NOT_TEXT),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\xcf\xd3", "a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_line_and_cause(name, data, message, tmp_path):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(tmp_path / name, data))


def test_paths_that_cannot_be_opened(tmp_path):
    with pytest.raises(InputError, match="missing.txt cannot be read: .*No such file"):
        read(tmp_path / "missing.txt")
    with pytest.raises(InputError, match="File name too long"):
        read(Path("A text in place of a path. " * 20))


def test_a_field_is_not_ignored(samples, tmp_path):
    for name, data in samples.items():
        with pytest.raises(InputError, match="'body' (field|column)|has no fields"):
            read(write(tmp_path / name, data), field="body")


def test_a_text_past_max_length_is_named(tmp_path):
    texts = read(write(tmp_path / "a.txt", f"short\n\n{'é' * 1001}\n")).texts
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

    texts = read(tmp_path, field="body").texts
    assert [text.content for text in texts] == ["one", "two", "three", "A whole file\nis one text.", "last"]
    assert [text.origin for text in texts[2:4]] == [f"{tmp_path}/a/2.jsonl.gz, line 2", f"{tmp_path}/b.txt"]

    write(tmp_path / "d.png", b"\x89PNG")
    with pytest.raises(InputError, match="d.png, line 1: this is not utf-8 text"):
        read(tmp_path, field="body")
    with pytest.raises(InputError, match="hidden holds no text"):
        read(write(tmp_path / "hidden" / ".DS_Store", b"\0").parent)


@pytest.mark.parametrize(("max_words", "n_texts"), [(1, 1), (4, 1), (5, 2), (11, 3), (14, 3), (15, 3)])
def test_reading_stops_with_the_text_that_reaches_max_words(max_words, n_texts, samples, tmp_path):
    for name, data in samples.items():
        reading = read(write(tmp_path / name, data), max_words=max_words)
        assert [text.content for text in reading.texts] == TEXTS[:n_texts]
        assert reading.is_cut == (n_texts < len(TEXTS))


def test_a_fault_past_max_words_is_left_unread(tmp_path):
    reading = read(write(tmp_path / "a.jsonl", '{"text": "one"}\n{"te'), max_words=1)
    assert (len(reading.texts), reading.is_cut) == (1, True)


@pytest.mark.parametrize(
    ("format", "first", "repeated", "n_texts"),
    [
        (None, "", "two words\n", 500),
        (None, "", "没有空格。\n", 200),
        (None, "", "x" * 500 + "\n", 100),
        ("jsonl", "", '{"text": "two words"}\n', 500),
        ("json", "", '{"text": "two words"}\n', 500),
        ("csv", "id,text\n", "1,two words\n", 500),
    ],
    ids=["lines", "Chinese", "no words", "JSON Lines", "JSON Lines named as JSON", "table"],
)
def test_an_endless_input_is_cut(format, first, repeated, n_texts, pipe_in):
    pipe = pipe_in(forever(first, repeated))
    reading = read("-", max_words=1000, format=format)
    assert (len(reading.texts), reading.is_cut) == (n_texts, True)
    assert pipe.n_bytes_read < 4_000_000


def test_an_endless_archive_is_cut(pipe_in):
    member = gzip.compress(b"two words\n" * 1000)
    pipe_in(iter(lambda: member, None))
    assert contents("-", max_words=10_000, format="txt.gz") == ["two words"] * 5000


@pytest.mark.parametrize(
    ("format", "first", "repeated", "message"),
    [
        ("txt", "one\n", "word ", "the line is longer than 20,000,000 characters"),
        ("jsonl", '{"text": "one"}\n{"text": "', "word ", "the line is longer than 20,000,000 characters"),
        ("csv", 'id,text\n1,"', "word " * 200 + "\n", "a quote in this row does not close"),
    ],
    ids=["lines", "JSON Lines", "table"],
)
def test_an_endless_record_is_refused(format, first, repeated, message, pipe_in):
    pipe = pipe_in(forever(first, repeated))
    with pytest.raises(InputError, match=f"standard input, line 2: {message}"):
        read("-", format=format)
    assert pipe.n_bytes_read < 21_000_000


@pytest.mark.parametrize(("name", "limit"), [("a.txt", "MAX_CHARACTERS"), ("a.json", "_MAX_JSON_CHARACTERS")])
def test_a_file_that_is_read_whole_has_a_limit(name, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(f"ops_plugin.corpus.reading.{limit}", 10)
    with pytest.raises(InputError, match=f"{name} is longer than 10 characters"):
        read(write(tmp_path / name, "one\n" * 5).parent)


def test_importing_needs_no_spacy():
    program = "import sys, ops_plugin.cli.texts; sys.exit('spacy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
