"""The corpus files that stay in memory between passes, and the bounds on them."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from weakref import WeakKeyDictionary

from spacy.language import Language
from spacy.tokens import Doc

from .doc_file import DocFile
from .tokenization import Rules, Tokenization

# This holds about 1.8 million fully annotated words.
MOST_BYTES_PER_CORPUS = 256 * 2**20
# Training reads two. Each has its own room, so that a large training corpus cannot crowd out the dev corpus.
MOST_CORPORA = 3
# The room that is set aside for tokenizations is enough for twice as many tokens as the gold docs have.
_BYTES_PER_GOLD_TOKEN, _BYTES_PER_TOKENIZATION, _MOST_TOKENS_PER_GOLD_TOKEN = 20, 700, 2


class CorpusFile:
    """A file's docs, with what has been learned of each in making examples of it."""

    def __init__(self, contents: bytes, digest: bytes) -> None:
        self.docs, self.digest = DocFile(contents), digest
        lengths = self.docs.lengths
        tokenizations = _BYTES_PER_GOLD_TOKEN * sum(lengths) + _BYTES_PER_TOKENIZATION * len(lengths)
        self.n_bytes = self.docs.count_bytes() + tokenizations
        self.is_kept = False
        self._tokenizations: dict[int, Tokenization] = {}

    def tokenization(self, number: int, rules: Rules | None) -> Tokenization | None:
        known = self._tokenizations.get(number)
        return known if known and known.rules == rules else None

    def remember(self, number: int, predicted: Doc, rules: Rules | None) -> None:
        fits = 0 < len(predicted) <= _MOST_TOKENS_PER_GOLD_TOKEN * self.docs.lengths[number]
        # The strings of words that are new in a memory zone go with it.
        if rules and fits and self.is_kept and not predicted.vocab.in_memory_zone:  # type: ignore[attr-defined]
            self._tokenizations[number] = Tokenization(predicted, rules)


class KeptCorpus:
    """The first files that fit stay. Passes go round in a circle, so newer ones would never be met again."""

    def __init__(self) -> None:
        self._files: dict[Path, CorpusFile] = {}
        self._n_bytes = 0

    def keep_only(self, paths: Collection[Path]) -> None:
        for path in self._files.keys() - paths:
            self._drop(path)

    def open(self, path: Path) -> CorpusFile:
        # A size and a time of change can both stay the same when a file is rewritten.
        contents = path.read_bytes()
        digest = hashlib.sha256(contents).digest()
        if (file := self._files.get(path)) and file.digest == digest:
            return file
        self._drop(path)
        file = CorpusFile(contents, digest)
        if self._n_bytes + file.n_bytes <= MOST_BYTES_PER_CORPUS:
            self._files[path], file.is_kept = file, True
            self._n_bytes += file.n_bytes
        return file

    def _drop(self, path: Path) -> None:
        if file := self._files.pop(path, None):
            self._n_bytes -= file.n_bytes
            file.is_kept = False


# For each pipeline, its corpora by path, from the least to the most recently read.
_KEPT: WeakKeyDictionary[Language, dict[Path, KeptCorpus]] = WeakKeyDictionary()


def kept_corpus(nlp: Language, path: Path) -> KeptCorpus:
    corpora = _KEPT.setdefault(nlp, {})
    corpus = corpora[path] = corpora.pop(path, KeptCorpus())
    for oldest in list(corpora)[:-MOST_CORPORA]:
        corpora.pop(oldest, None)
    return corpus


def forget_corpora(nlp: Language) -> None:
    _KEPT.pop(nlp, None)


def forget_all_corpora() -> None:
    _KEPT.clear()
