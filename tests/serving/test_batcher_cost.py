"""A batcher refuses the texts that would take quadratic time to tokenize, and no others."""

import base64
import json
import random
from functools import cache

import pytest
import spacy
from spacy.util import compile_suffix_regex

from ops_plugin import Batcher, TextTooLongError

blank = cache(spacy.blank)
BASE64 = base64.b64encode(random.Random(0).randbytes(30_001)).decode()
URL = "https://user:secret@example.com:8080/a?" + "&".join(f"key{i}=%2F{i}" for i in range(500))
QUADRATIC = {
    "suffixes": "a" + "!" * 8000,
    "prefixes": "(" * 8000 + "a",
    "mixed affixes": "a" + "!?)…" * 2000,
    "many runs, each of which would pass": " ".join("!" * 500 + str(i) for i in range(100)),
    "a few affixes on a long word": "word" * 10_000 + "!" * 100,
    "colons": "a:" * 8000,
    "dots": "a" + "." * 20_000 + "a",
}
ORDINARY = {
    "URL": f"See ({URL}), or " * 5,
    "base64": f'("data:image/png;base64,{BASE64}"),',
    "Chinese": "「这是一个没有空格的句子，很长。」" * 2000,
    "Thai": "ภาษาไทยไม่มีช่องว่าง" * 20 + " " + "ภาษาไทย" * 50,
    "rules": ("Title\n" + "=" * 79 + "\nWow!!!!!!!!!!\n") * 40,
    "JSON": json.dumps({f"key{i}": [i] for i in range(300)}, separators=(",", ":")),
    "spaces": " " * 30_000,
}


def is_refused(nlp, text):
    """With no time to wait, a text that is accepted times out, or has its doc already."""
    with Batcher(nlp) as batcher:
        try:
            batcher(text, timeout=0)
        except (TextTooLongError, TimeoutError) as error:
            return isinstance(error, TextTooLongError)
    return False


@pytest.mark.parametrize("language", ["en", "de", "el", "pt", "xx", "zh"])
def test_quadratic_texts_are_refused_and_long_ordinary_runs_are_not(language):
    texts = QUADRATIC | ORDINARY
    assert [name for name, text in texts.items() if is_refused(blank(language), text)] == list(QUADRATIC)


@pytest.mark.parametrize(("language", "text"), [("el", "1" * 3000), ("pt", "a" * 20_000)])
def test_some_languages_rules_are_quadratic_in_plain_words(language, text):
    assert is_refused(blank(language), text)
    assert not is_refused(blank("en"), text)


def test_the_tokenizers_own_affixes_count_however_long_they_are():
    nlp, text = spacy.blank("en"), ("x" + "y" * 30) * 1000
    assert not is_refused(nlp, text)
    nlp.tokenizer.suffix_search = compile_suffix_regex(["x?y+"]).search
    assert is_refused(nlp, text)
