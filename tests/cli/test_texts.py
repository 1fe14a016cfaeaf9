import codecs
import json

import pytest
import spacy
from spacy.tokens import DocBin

from ops_plugin.cli.errors import InputError
from ops_plugin.cli.texts import check_lengths, read_texts

TEXTS = ["The café opens early.", "Zürich is cold\u2028in March.", "{braces} are text too"]
FORMS = {
    "plain": lambda lines: "\n".join(lines).encode(),
    "byte-order mark": lambda lines: "\n".join(lines).encode("utf-8-sig"),
    "joined files": lambda lines: b"".join(f"{line}\n".encode("utf-8-sig") for line in lines),
    "CRLF": lambda lines: "\r\n".join([*lines, ""]).encode(),
    "CR": lambda lines: "\r".join(lines).encode(),
    "Ctrl-Z": lambda lines: "\r\n".join([*lines, "\x1a"]).encode(),
    "blank lines": lambda lines: "\n \t\n\n".join(["", *lines, ""]).encode(),
    "UTF-16": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "UTF-16 big-endian": lambda lines: codecs.BOM_UTF16_BE + "\n".join(lines).encode("utf-16-be"),
    "UTF-32": lambda lines: "\n".join(lines).encode("utf-32"),
}


def contents(path):
    return [text.content for text in read_texts(path).texts]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "as_json"), [("my texts.txt", False), ("a.JSONL", True), ("a.txt", True)])
def test_every_form_gives_the_same_texts(form, name, as_json, tmp_path):
    lines = [json.dumps({"id": 1, "text": text}, ensure_ascii=False) for text in TEXTS] if as_json else TEXTS
    (tmp_path / name).write_bytes(FORMS[form](lines))
    assert contents(tmp_path / name) == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_texts_are_not_normalized(name, tmp_path):
    texts = ["[1] Zu\u0308rich", "10\xa0km \u2013 isn\u2019t far", "東京 👨\u200d💻\t47 ℃"]
    lines = [json.dumps({"text": text}) for text in texts] if name == "a.jsonl" else texts
    (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    assert contents(tmp_path / name) == texts


def test_a_text_past_max_length_is_named(tmp_path):
    (tmp_path / "a.txt").write_text(f"short\n\n{'é' * 1001}\n", encoding="utf-8")
    texts = read_texts(tmp_path / "a.txt").texts
    check_lengths(texts, 1001)
    with pytest.raises(InputError, match=r"a.txt, line 3: .*1,001 characters.* 1,000 \(nlp.max_length\)"):
        check_lengths(texts, 1000)


def test_doc_bin(tmp_path):
    DocBin(docs=spacy.blank("en").pipe([*TEXTS, ""])).to_disk(tmp_path / "a.spacy")
    assert contents(tmp_path / "a.spacy") == TEXTS


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "one\r\n\r\ncafé au lait".encode("cp1252"), "line 3: byte 0xe9 is not valid UTF-8"),
        ("a.txt", "one".encode("utf-16-le"), "line 1: .*UTF-16 with no byte-order mark"),
        ("a.txt", b" \n\n", "holds no text"),
        ("a.jsonl", b'{"text": "one"}\n\n{"body": "two"}', "line 3: no 'text' field.*'body'"),
        ("a.jsonl", b'{"text": null}', "line 1: 'text' must be a string, not null"),
        ("a.jsonl", b'{"text": "one"}\n{"text": "tw', "line 2: not valid JSON"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "line 1: .*surrogate"),
        ("a.jsonl", b'"one"', "line 1: not a JSON object"),
        ("a.json", b'[\n  {"text": "one"}\n]', "line 1: found a JSON array"),
        ("a.txt", b'[{"text": "one"}]', "line 1: found a JSON array"),
        ("a.txt", b"one\ntwo\0", "line 2: found a NUL byte"),
        ("a.csv", b"id,text\n1,one", "not supported"),
        ("a.spacy", b"plain text", "not a .spacy file"),
    ],
)
def test_bad_files_are_named_with_line_and_cause(name, data, message, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_texts(tmp_path / name)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_texts(tmp_path)
    with pytest.raises(InputError, match="missing.txt: No such file"):
        read_texts(tmp_path / "missing.txt")
