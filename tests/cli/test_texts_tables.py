import csv
import io

import pytest

from ops_plugin.cli.texts import read_texts
from ops_plugin.corpus.errors import InputError
from ops_plugin.corpus.reading import Source

TEXTS = ["The café, at last; it opens", 'She said "no".\n\nThen, "yes"', "text", "a | b\tc"]
ROWS = [["id", "text", "score"], *([str(number), text, "1,5"] for number, text in enumerate(TEXTS))]
SHEETS = {
    "clean": ROWS,
    "title": [["Reviews, by week"], *ROWS],
    "padded title": [["Reviews", "", ""], ["", "", ""], *ROWS],
    "details": [["Format", "CSV"], ["Exported", "today"], *ROWS],
    "group names": [["Review", "", "Result"], *ROWS],
    "empty rows": [[], ROWS[0], ["", "", ""], *ROWS[1:3], [], [" "], *ROWS[3:], ["", "", ""]],
    "empty cell": [*ROWS, ["Total", "", "6"]],
    "empty columns": [["", *row, ""] for row in ROWS],
    "a delimiter after each row": [ROWS[0], *([*row, ""] for row in ROWS[1:])],
    "a delimiter after the header": [[*ROWS[0], ""], *ROWS[1:]],
    "letter case": [["ID", " TEXT ", "Score"], *ROWS[1:]],
    "text first": [row[1:] for row in ROWS],
    "text last": [row[:2] for row in ROWS],
    "years as names": [["Reviews"], ["id", "text", "2024"], *ROWS[1:]],
    "joined files": [*ROWS[:3], ROWS[0], *ROWS[3:]],
}


def export(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue().replace("\n\n", "\r\n\r\n")


@pytest.fixture
def read(tmp_path):
    def read(content, field=None, encoding="utf-8"):
        (tmp_path / "a.csv").write_bytes(content.encode(encoding))
        return [
            text.content for text in read_texts(Source(tmp_path / "a.csv", field, encoding=encoding)).texts
        ]

    return read


@pytest.mark.parametrize("sheet", SHEETS)
def test_every_export_gives_the_clean_result(sheet, read):
    for delimiter in ",;\t|":
        content = export(SHEETS[sheet], delimiter=delimiter)
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            assert read(content, encoding=encoding) == TEXTS
        assert read(f"sep={delimiter}\r\n{content}") == TEXTS
        assert read(export(SHEETS[sheet], delimiter=delimiter, quoting=csv.QUOTE_ALL)) == TEXTS


@pytest.mark.parametrize(
    ("content", "field", "texts"),
    [
        ('text\n"One, two"\nCall, text, or write; now', None, ["One, two", "Call, text, or write; now"]),
        ('id, full name, text\n1, A B, "one, two"', None, ["one, two"]),
        ("sep=^\nid^text\n1^one, two", None, ["one, two"]),
        ('id,text\n1,A 5" nail', None, ['A 5" nail']),
        ('id\ttext\n1\t"No," she said.\n2\t"a ""b"""', None, ['"No," she said.', 'a "b"']),
        ("text,Review Body\none,two", "review body", ["two"]),
        ("text,Text\none,two", "Text", ["two"]),
        ("0,text\na,one", "text", ["one"]),
        ("id,type,body\n1,text,one", "body", ["one"]),
        ("id;text\n1;Hello, text, you\n2;Bye", None, ["Hello, text, you", "Bye"]),
        ("text\nred,text,blue\ngreen", None, ["red,text,blue", "green"]),
        ("Monthly report\nid, text, created at\n1, one, 2024", None, ["one"]),
    ],
)
def test_other_tables(content, field, texts, read):
    assert read(content, field) == texts


def test_skipping_a_title_is_not_silent(read, caplog):
    assert (read("\nid,text\n1,one"), caplog.text) == (["one"], "")
    assert read("Reviews\n\nid,text\n1,one") == ["one"]
    assert "a.csv: line 3 is taken for the header" in caplog.text


def test_a_long_cell_leaves_the_csv_module_as_it_was(read):
    limit = csv.field_size_limit()
    text = "a,b" * limit
    assert read(f'id,text\n1,"{text}"\n2,end') == [text, "end"]
    assert csv.field_size_limit() == limit


def test_a_text_is_named_by_the_line_that_its_row_starts_on(tmp_path):
    (tmp_path / "a.csv").write_text('\nTitle\nid,text\n1,"a\nb"\n\n2,c')
    origins = [text.origin for text in read_texts(Source(tmp_path / "a.csv")).texts]
    assert origins == [f"{tmp_path}/a.csv, line {number}" for number in (4, 7)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "id,body\n1,one",
            r"no 'text' column among \['id', 'body'\]. Name one with --field",
        ),
        ("Title, 2024;\n\nid;body\n1;a\n2;Call, text, or write", r"among \['id', 'body'"),
        ("id,body\n1,a\n2,b,c", r"among \['id', 'body'"),
        ("body\nOne, and two\ntext\nthree", r"among \['body'\]"),
        ("name,type,body\na,text,one", r"among \['name', 'type', 'body'"),
        (",type,body\n\n0,text,one", r"among \['type', 'body'"),
        (",".join(f"c{number}" for number in range(100)), "'c29', ..."),
        ("type,body\r\r\nimage,one\r\r\ntext,two\r\r\nimage,three\r\r\n", r"among \['type', 'body'"),
        ("type,score\nimage,1\ntext,none\nimage,2", r"among \['type', 'score'"),
        ("Reviews\ntext\none", r"among \['Reviews'.* If the header is line 2, remove the lines above it"),
        ("Reviews, 2024\nid,text\n1,one", "If the header is line 2, remove the lines above it"),
        ("By,an,export,tool\nid,text\n1,one", "If the header is line 2, remove the lines above it"),
        ("Text,,\nid,text,score\n1,one,5", "line 1 and line 2 could each be the header"),
        ("Format,text\nid,text,score\n1,one,5", "line 1 and line 2 could each be the header"),
        ("id,text\n1,one\n\nid,type,text\n2,a,two", "line 1 and line 4 could each be the header"),
        ("type,text,\ntext,one,a\nimage,two,b", "line 1 and line 2 could each be the header"),
        ("id,text\n1,one,\n2,two", "line 3: line 2 has 3 cells, and this row has 2"),
        ("id,text\n1,one,\n2,two, three", "line 3: the header has 2 cells, and this row has 3"),
        ("1,text,Hello there\n2,image,A cat", "line 1 looks like a row of values"),
        ("a7,text,Hello there\nb2,image,A cat", "line 1 looks like a row of values"),
        ("text,3.5\nimage,4", "line 1 looks like a row of values"),
        ("id,text\n1,one\nTotal: 1 row", "line 3: .*Remove any footer"),
        ("text,Text\none,two", r"several columns could be 'text': \['text', 'Text'\]. Name one"),
        ("text,text\none,two", "several columns .* Rename one"),
        ("id,text\n1,one\n2,two, three", "line 3: the header has 2 cells, and this row has 3"),
        ("id,text,note\n1,one,\n2,two, three,", "line 3: the header has 3 cells, and this row has 4"),
        ("id,text\n1,text,more", "line 2: the header has 2 cells, and this row has 3"),
        ("id,text\n1,one\ntwo", "line 3: .*this row has 1"),
        ('id,text\n1,"one\n2,two', "line 2: a quote in this row does not close"),
        ('id,text\n1,"one\n2,"two"', "line 2: a quote in this row does not close"),
        ('id\ttext\n1\t"one', "line 2: a quote in this row does not close"),
        ('id\ttext\n1\t"One.\n2\tTwo."', "line 2: .* closes in a later one"),
        ('id,text\n1,"a \\"b\\" c"', "line 2: a quote in this row does not close"),
        ("id,text\n", "holds no text"),
        (",,\n", "holds no text"),
        ("sep=;\n", "holds no text"),
    ],
)
def test_bad_tables_are_named_with_line_and_cause(content, message, read):
    with pytest.raises(InputError, match=f"a.csv.*{message}"):
        read(content)
