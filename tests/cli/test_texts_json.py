import json

import pytest

from ops_plugin.cli.texts import read_texts
from ops_plugin.corpus.errors import InputError
from ops_plugin.corpus.reading import Source

TEXTS = [" One ], {two}\n", 'Zürich "🥶" \\']
RECORDS = [{"meta": {"text": [-1.5e-10, None, True, float("-inf")]}, "text": text} for text in TEXTS]
FORMS = {
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "strings": json.dumps([*TEXTS, ""]),
    "array in an object": json.dumps({"tags": ["a"], "data": RECORDS}),
    "indented array in an object": json.dumps({"data": RECORDS, "count": 2}, indent=2),
    "a null": json.dumps([{"text": None}, *RECORDS]),
    "lines of strings": "\n".join(map(json.dumps, TEXTS)),
}


@pytest.fixture
def read(tmp_path):
    def read(content, field=None):
        (tmp_path / "a.json").write_text(content, encoding="utf-8")
        return [text.content for text in read_texts(Source(tmp_path / "a.json", field)).texts]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, read):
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
            r"line 3: no 'text' field among \['id', 'body'\]",
        ),
        ('{"Text": "one", "TEXT": "two"}', r"item 1: several fields could be 'text': \['Text', 'TEXT'\]"),
        ('{"text": 3}', "item 1: the text must be a string, not 3"),
        (
            '{"data": [{"text": "one"}]}\n' * 2,
            r"""If 'data' holds the records, use: jq -c '.\["data"\]\[\]'""",
        ),
        ('{"train": [{"text": "one"}], "test": [{"text": "two"}]}', "If 'train' holds the records"),
        ('{\n"text": "one"}\n{\n"text": "two"}', "line 3: .*Extra data.* one record on each line"),
        ('{"text": "one"}\n{"text": "tw', r"line 2: not valid JSON \(Unterminated string"),
        ('// Reviews\n{"text": "one"}', "line 1: not valid JSON .*'// Reviews"),
        ('{"text": "\\ud83d"}', "item 1: .*surrogate"),
        ('{"text": ' + "[" * 100_000, "line 1: .*not valid JSON"),
        ("[" * 100_000, "line 1: .*not valid JSON"),
        ("[]", "holds no text"),
        ('\n[\n"one",\n2]', "item 2: the text must be a string, not 2"),
        ('[{"text": "one"}, {"body": "two"}]', "item 2: no 'text' field"),
        ('[{\n"text":\none}]', r"line 3: not valid JSON \(Expecting value: 'one}]'"),
        ('["one"\n"two"]', "line 2: .*Expecting ','"),
        ('["one",\n]', "not valid JSON"),
        ('["one",', "line 1: not valid JSON"),
        ('["one"', "line 1: not valid JSON"),
        ('["One", "token"]\n["each"]', "line 2: .*Extra data"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_json_is_named_with_line_and_cause(content, message, read):
    with pytest.raises(InputError, match=f"a.json.*{message}"):
        read(content)
