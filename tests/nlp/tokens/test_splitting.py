"""Cutting texts into chunks, against a regular expression that says the same."""

import re
import sys
from itertools import chain, pairwise, product

import numpy
from hypothesis import given
from hypothesis import strategies as st

from ops_plugin.nlp.tokens.splitting import Chunks

CHUNK = re.compile(r"(\S+(?: (?!\S))?|\s+)(?:(?<=\S) )?")
SPACES = list(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
BITS = [*SPACES, *" " * 20, *"\0\x08\x0e\x1b!aÿ\u200b\u2060。😀", "x" * 7, "é" * 11]


def check(texts):
    chunks, expected = Chunks(texts), list(map(CHUNK.findall, texts))
    strings, keys = chunks.strings(numpy.arange(chunks.offsets[-1])), chunks.keys().tolist()
    assert [strings[start:end] for start, end in pairwise(chunks.offsets)] == expected
    assert len(set(keys)) == len(set(strings)) == len(set(zip(keys, strings, strict=True)))


@given(st.lists(st.lists(st.sampled_from(BITS)).map("".join), min_size=1))
def test_any_texts(texts):
    check(texts)


def test_every_character_is_whitespace_or_not_as_python_says():
    check(["a".join(map(chr, chain(range(0xD800), range(0xE000, 0x11000))))])


def test_chunks_that_differ_in_one_or_two_bytes_have_their_own_keys():
    places = product(range(0, 30), range(7, 31, 8))
    check(
        [
            f"{'x' * first}{a}{'x' * (second - first - 1)}{b}"
            for first, second in places
            for a, b in product("\0!Aa1Qqx", repeat=2)
        ]
    )
