"""Say what a file is, once it has turned out not to be text."""

import re

from ..errors import InputError

_EXPORT = "Export it as CSV or plain text, in UTF-8."
_UNPACK = "Unpack it, and give the file or the folder."
# The first pattern that matches the start of a file names it.
_KINDS = (
    (
        rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|word/|mimetype)",
        "an Excel workbook or another office document",
        _EXPORT,
    ),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook or another office document", _EXPORT),
    (rb"%PDF-", "a PDF document", _EXPORT),
    (rb"PAR1", "a Parquet file", _EXPORT),
    (rb"ARROW1|\xff\xff\xff\xff", "an Arrow file", _EXPORT),
    (rb"SQLite format 3", "an SQLite database", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", "Give only files of text."),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb".{257}ustar *\x00", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK),
    (rb"\x1f\x8b", "compressed twice", _UNPACK),
)


def refuse_known_binary(head: bytes, name: str) -> None:
    for signature, kind, advice in _KINDS:
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{name} is not text: it is {kind}. {advice}")
