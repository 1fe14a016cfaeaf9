"""Refuses a text that would take spaCy's tokenizer quadratic time.

The tokenizer splits a text at whitespace. It then takes one prefix and one suffix off each run of characters
at a time, and searches all that is left for the next. So its work is counted here in steps, each of which is
one character searched for suffixes: some 0.4 microseconds.
"""

import re
from collections.abc import Callable, Iterator

from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.util import compile_prefix_regex, compile_suffix_regex

from .errors import TextTooLongError

Search = Callable[[str], re.Match[str] | None]

# This is a tenth of a second, or a thousand exclamation marks in a row.
_STEPS_FOR_ANY_TEXT = 250_000
# A text may be one run from end to end, such as base64, with a few quotes and brackets around it.
_STEPS_PER_CHARACTER = 8
# A run of up to this length costs at most 20 steps a character, and is not counted.
_SHORT_RUN = 40
# An affix is looked for among this many characters, which keeps the count itself linear.
_WINDOW = 16
# Some rules match simple stretches of text, and go over them again from each of their characters. That is
# quicker than a search for suffixes, so each kind of stretch comes with the characters that make a step.
_DOTS = re.compile(r"\.+"), 64
_RESCANNED = {
    "el": (re.compile(r"(?:[\d.]{16,}|[^\W\d]{16,})(?:[@,][\w-]*)?"), 4),
    "pt": (re.compile(r"\w+|\.+"), 64),
}
# The rule for URLs goes over the rest of a run from each colon, in search of a password.
_CHARACTERS_PER_URL_STEP = 32


def check_tokenizing_cost(nlp: Language, text: str) -> None:
    runs = [run for run in text.split() if len(run) > _SHORT_RUN]
    if not runs:
        return
    steps_left, searches = _STEPS_FOR_ANY_TEXT + _STEPS_PER_CHARACTER * len(text), _affix_searches(nlp)
    for run in runs:
        for steps in _passes(run, nlp.lang or "", *searches):
            steps_left -= steps
            if steps_left < 0:
                raise TextTooLongError(
                    "the text would take too long to tokenize, since it has long runs of punctuation "
                    f"or the like with no space. One has {len(run):,} characters"
                )


def _passes(run: str, language: str, find_prefix: Search | None, find_suffix: Search | None) -> Iterator[int]:
    """The steps of each pass over the run. They come before the pass, so that the count can stop in time."""
    yield run.count(":") * len(run) // _CHARACTERS_PER_URL_STEP
    stretch, characters_per_step = _RESCANNED.get(language, _DOTS)
    rescans = sum(len(each) ** 2 for each in stretch.findall(run)) // characters_per_step
    while len(run) > _SHORT_RUN:
        yield len(run) + rescans
        n_before = len(run)
        run = run[_affix_length(find_prefix, run[:_WINDOW], run) :]
        run = run[: len(run) - _affix_length(find_suffix, run[-_WINDOW:], run)]
        if len(run) == n_before:
            return


def _affix_searches(nlp: Language) -> tuple[Search | None, Search | None]:
    """Another kind of tokenizer may well have spaCy's inside it, with the language's rules."""
    # A caller must not wait here for a memory zone to end, as it would for `nlp.tokenizer`.
    tokenizer, rules = vars(nlp)["tokenizer"], nlp.Defaults
    if isinstance(tokenizer, Tokenizer):
        return tokenizer.prefix_search, tokenizer.suffix_search
    return (
        compile_prefix_regex(rules.prefixes).search if rules.prefixes else None,
        compile_suffix_regex(rules.suffixes).search if rules.suffixes else None,
    )


def _affix_length(search: Search | None, window: str, run: str) -> int:
    match = search(window) if search else None
    if search and match and len(match[0]) >= _WINDOW - 1:
        # The affix may go on beyond the window.
        match = search(run)
    return len(match[0]) if match else 0
