"""Draws awkward text in any language, from its tokenizer's special cases and its stop words."""

from ..pipelines.docs import WORDS

EMOTICONS = (":)", ": )", ":-)", ": -)", ";- )", "( :", "(:", "<3", "< 3", "):", ") :", "^_^", "8 )", "o.O")
ADDRESSES = (
    *("https://example.com/a?b=c&d=(e)", "www.example.org", "example.com/path,", "me@example.com", "@you"),
    "http://example.com/" + "long-path/" * 12,
)
ODDITIES = (
    *("don't", "Don't", "can't've", "l'homme", "U.S.", "e.g.", "z.B.", "10km", "$5.00", "1-2", "a--b", "5%"),
    *(
        "...",
        "…",
        "!!!!!!",
        "''",
        "'s",
        "C++",
        "\\n",
        "a/b",
        "e\u0301",
        "İ",
        "ß",
        "\u200b",
        "\ufeff",
        "👩‍👩‍👧",
    ),
    *("gimme", "New York", "ad hoc", "x" * 70, "你好，世界。", "مرحبا؟", "नमस्ते।", "Ελλάδα;"),
)
OPENERS = ("(", '"', "¿", "«", "[(", "$", "'", ":")
CLOSERS = (")", '"', ".", ",", "?!", "'s", ").", "»", ":", "...")
GAPS = (
    "",
    "",
    "  ",
    "   ",
    "\n",
    "\n\n",
    " \n",
    "\n ",
    " \n ",
    "\r\n",
    "\t",
    "\xa0",
    " \xa0",
    "\u3000",
    "\x1c",
)
BLANK_TEXTS = ("", "", " ", "  ", "\n", " \n ", "\xa0")
# The fast tokenizer takes a whole batch only if that is long, and once it has seen enough text to gain.
LONG_BATCH, LONG_HISTORY = 4_000, 100_000


class Writer:
    def __init__(self, nlp, rng):
        self._rng = rng
        cases = sorted(getattr(nlp.tokenizer, "rules", ()))
        stop_words = sorted(nlp.Defaults.stop_words)
        spaced_cases = [case for case in cases if " " in case.strip()]
        # Few enough for each to come again, and so to be found in any cache.
        samples = [rng.sample(pool, min(len(pool), 25)) for pool in (cases, spaced_cases, stop_words)]
        self._pools = [WORDS] * 5 + [EMOTICONS, ADDRESSES, ODDITIES, ODDITIES, *filter(None, samples)]

    def text(self):
        rng = self._rng
        if rng.random() < 0.1:
            return rng.choice(BLANK_TEXTS)
        # A text with one awkward gap may be left to spaCy whole, so many have none.
        share = rng.choice((0, 0, 0.05, 0.4))
        parts = [rng.choice((" ", *GAPS)) if rng.random() < share else ""]
        for _ in range(rng.choice((1, 2, 5, 8, 13, 30))):
            parts += self._word(), rng.choice(GAPS) if rng.random() < share else " "
        return "".join(parts if rng.random() < 0.2 else parts[:-1])

    def texts(self, n_characters):
        texts = []
        while n_characters > 0:
            texts.append(self.text())
            n_characters -= len(texts[-1])
        return texts

    def history(self):
        """Most of it is one long word, so that it takes little time."""
        filler = ("y" * 39 + " ") * 50
        return [*self.texts(1_000), *[filler] * (LONG_HISTORY // len(filler) + 1)]

    def _word(self):
        rng = self._rng
        word = rng.choice(rng.choice(self._pools))
        if rng.random() < 0.05:
            word = rng.choice((word.upper(), f"{word}{rng.randrange(1000)}", " ".join(word[:4])))
        opener = rng.choice(OPENERS) if rng.random() < 0.1 else ""
        return opener + word + (rng.choice(CLOSERS) if rng.random() < 0.2 else "")
