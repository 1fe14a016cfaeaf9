import json

import pytest

from ops_plugin.cli.errors import InputError
from ops_plugin.cli.texts import decoding, json_stream, read_texts

TEXTS = [" One ], {two}\n", 'Zürich "🥶" \\']
RECORDS = [{"meta": {"text": [-1.5e-10, None, True, float("-inf")]}, "text": text} for text in TEXTS]
FORMS = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "strings": json.dumps([*TEXTS, ""]),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "lines of strings": "\n".join(map(json.dumps, TEXTS)),
}


@pytest.fixture
def read(tmp_path):
    def read(content, field=None):
        (tmp_path / "a.json").write_text(content, encoding="utf-8")
        return [text.content for text in read_texts(tmp_path / "a.json", field).texts]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_wherever_the_window_ends(form, read, monkeypatch):
    assert read(FORMS[form]) == TEXTS
    for size in range(2, 100):
        for module in (decoding, json_stream):
            monkeypatch.setattr(module, "FRAGMENT_CHARACTERS", size)
        assert read(FORMS[form]) == TEXTS


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"TEXT": "right"}, None),
        ({"Text": "wrong", "text": "right"}, None),
        ({"text": "wrong", "Body": "right"}, "body"),
        ({"text": "wrong", "Text": "right"}, "Text"),
    ],
)
def test_the_field(record, field, read):
    assert read(json.dumps(record), field) == read(json.dumps([record]), field) == ["right"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '{"text": "one"}\n\n{"id": 1, "body": "two"}',
            r"line 3: no 'text' field \(fields found: 'id', 'body'\)",
        ),
        ('{"Text": "one", "TEXT": "two"}', r"line 1: several fields could be 'text' \('Text', 'TEXT'\)"),
        ('{"text": null}', "line 1: 'text' must be a string, not null"),
        ('{"text": "one"}\n{"text": "tw', r"line 2: not valid JSON \(Unterminated string"),
        ('// Reviews\n{"text": "one"}', "line 1: not valid JSON .* at '// Reviews'"),
        ('{"text": "\\ud83d"}', "line 1: .*surrogate"),
        ('{"text": ' + "[" * 100_000, "line 1: .*nested too deeply"),
        ("[" * 100_000, "line 1: .*nested too deeply"),
        ("[]", "holds no text"),
        ('\n[\n"one",\n2]', "line 4, item 2: not a JSON object with a 'text' field: 2"),
        ('[{"text": "one"}, {"body": "two"}]', "line 1, item 2: no 'text' field"),
        ('[{\n"text":\none}]', r"line 3: not valid JSON \(Expecting value, at 'one}]'"),
        ('["one"\n"two"]', "line 2: .*Expecting ',' or ']'"),
        ('["one",\n]', "line 2: .*a comma follows the last item"),
        ('["one",', "the file ends before the array does"),
        ('["one"', "the file ends before the array does"),
        ('["One", "token"]\n["each"]', "line 2: .*more follows the end of the array"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_json_is_named_with_line_and_cause(content, message, read):
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read(content)
