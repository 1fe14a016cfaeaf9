"""The texts, the corpus and the pipelines that workloads read."""

import fcntl
import json
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import spacy
from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

ENGLISH, GERMAN, RUSSIAN = "en_core_web_sm", "de_core_news_sm", "ru_core_news_lg"
OTHER_LANGUAGES = (
    GERMAN,
    *(f"{code}_core_news_md" for code in ("fi", "fr", "ja", "ko", "pl")),
    "zh_core_web_sm",
)
# The usual tokenizers of Japanese and Korean need other packages. In Chinese, each character counts.
_COUNTED_AS = {"ja": "zh", "ko": "xx"}


@dataclass(frozen=True)
class Data:
    """`folder` is made by the command `prepare`. `made` holds the pipelines that one run makes."""

    folder: Path
    made: Path

    def pipeline(self, name: str) -> str:
        """What `spacy.load` takes: the folder of this name if there is one, or else the package."""
        return next((str(path) for path in (self.made / name, self.folder / name) if path.exists()), name)

    def make_once(self, name: str, make: Callable[[], Language]) -> None:
        """Saves a pipeline, so that every side loads the same weights."""
        self.made.mkdir(exist_ok=True)
        with (self.made / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self.made / name).exists():
                make().to_disk(self.made / name)

    def corpus(self, part: str) -> Path:
        return self.folder / f"{part}.spacy"

    def docs(self, part: str, vocab: Vocab | None = None) -> Iterator[Doc]:
        return (
            DocBin()
            .from_disk(self.corpus(part))
            .get_docs(spacy.blank("en").vocab if vocab is None else vocab)
        )

    def texts(self, n_words: float = float("inf"), language: str = "en") -> list[str]:
        """The fewest of the first texts that have this many words, or all of them."""
        texts = []
        for text, count in _read_texts(self.folder / f"{language}.jsonl.xz"):
            if n_words <= 0:
                break
            texts.append(text)
            n_words -= count
        return texts

    def sentences(self) -> list[str]:
        """The distinct English sentences of about 15 to 25 words."""
        found = (sentence for text in self.texts() for sentence in re.split(r"(?<=[.?!]) ", text))
        return list(dict.fromkeys(sentence for sentence in found if 14 <= len(sentence.split()) <= 22))


@cache
def _read_texts(path: Path) -> list[tuple[str, int]]:
    with lzma.open(path, "rt", encoding="utf8") as file:
        return [(record["text"], record["words"]) for record in map(json.loads, file)]


def write_texts(folder: Path, language: str, texts: Iterable[str]) -> None:
    """Each text has its number of words beside it, so that no process has to count them."""
    tokenizer = spacy.blank(_COUNTED_AS.get(language, language)).tokenizer
    with lzma.open(folder / f"{language}.jsonl.xz", "wt", encoding="utf8") as file:
        for text in texts:
            file.write(json.dumps({"text": text, "words": len(tokenizer(text))}, ensure_ascii=False) + "\n")
