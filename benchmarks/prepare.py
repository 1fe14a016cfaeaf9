"""Makes the folder of data. Each option adds a part, and the folder can then be taken to any machine."""

import argparse
import html
import json
import lzma
import random
import re
import shutil
from functools import cache
from pathlib import Path

from ops_plugin.cli.passes import first_characters

from .data import Data, write_texts
from .sides import export

# The translations of the handbook and of LibreOffice's help, by spaCy's name for their language.
TRANSLATIONS = {
    "de": ("de-DE", "de"),
    "es": ("es-ES", None),
    "fi": (None, "fi"),
    "fr": ("fr-FR", None),
    "ja": ("ja-JP", None),
    "ko": ("ko-KR", "ko"),
    "pl": ("pl-PL", "pl"),
    "ru": ("ru-RU", None),
    "zh": ("zh-CN", None),
}
FEWEST_CHARACTERS = 80
# The help fills a language's texts up to this, which is a little over 200,000 words of German.
ENOUGH_CHARACTERS = 1_300_000
_PARAGRAPH = re.compile(r'<div class="para">(.*?)</?div|<p id="par_[^>]*>(.*?)</p>', re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=prepare)
    add = parser.add_argument
    add("data", type=Path, help="the folder to make, or to add to")
    add("--texts", type=Path, metavar="FILE", help="English, as JSON Lines with a text field, perhaps in xz")
    add("--corpus", type=Path, metavar="DIR", help="has train.spacy and dev.spacy")
    add("--handbook", type=Path, metavar="DIR", help="the html folder of Debian's package debian-handbook")
    add("--help-pages", type=Path, metavar="DIR", help="LibreOffice's help, to go with the handbook")
    add("--transformer", metavar="PIPELINE", help="en_core_web_trf, of which all but the weights is kept")
    add("--export", metavar="COMMIT", help="goes into a folder of the same name, for `run --side`")


@cache
def paragraphs(folder: Path) -> list[str]:
    pages = sorted(folder.rglob("*.html"))
    if not pages:
        raise ValueError(f"{folder} has no pages")
    marked = (
        "".join(found) for page in pages for found in _PARAGRAPH.findall(page.read_text(encoding="utf8"))
    )
    texts = (" ".join(html.unescape(re.sub(r"<[^>]*(>|$)", "", paragraph)).split()) for paragraph in marked)
    return list(dict.fromkeys(text for text in texts if len(text) > FEWEST_CHARACTERS))


def translated_paragraphs(folder: Path | None, translation: str | None) -> list[str]:
    """A translation still has some paragraphs in English, which are left out."""
    if not (folder and translation):
        return []
    english = set(paragraphs(folder / "en-US"))
    texts = [text for text in paragraphs(folder / translation) if text not in english]
    random.Random(0).shuffle(texts)
    return texts


def write_translations(args: argparse.Namespace) -> None:
    for language, (of_handbook, of_help) in TRANSLATIONS.items():
        texts = translated_paragraphs(args.handbook, of_handbook)
        if more := translated_paragraphs(args.help_pages, of_help):
            texts = first_characters(texts + more, ENOUGH_CHARACTERS)
            random.Random(0).shuffle(texts)
        if texts:
            write_texts(args.data, language, texts)


def prepare(args: argparse.Namespace) -> None:
    args.data.mkdir(parents=True, exist_ok=True)
    if args.texts:
        with (lzma.open if args.texts.suffix == ".xz" else open)(args.texts, "rt", encoding="utf8") as file:
            write_texts(args.data, "en", [json.loads(line)["text"] for line in file])
    if args.corpus:
        for name in ("train.spacy", "dev.spacy"):
            shutil.copyfile(args.corpus / name, args.data / name)
    write_translations(args)
    if args.transformer:
        from .workloads.transformers.skeleton import write_skeleton

        write_skeleton(args.transformer, Data(args.data, args.data))
    if args.export:
        export(args.export, args.data / args.export)
