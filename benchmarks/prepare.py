"""Makes the folder of data. Each option adds a part, and the folder can then be taken to any machine."""

import argparse
import html
import json
import lzma
import random
import re
import shutil
from pathlib import Path

from .data import Data, write_texts
from .sides import export

# The handbook's translations, by spaCy's name for their language.
TRANSLATIONS = {"de": "de-DE", "es": "es-ES"}
FEWEST_CHARACTERS = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=prepare)
    add = parser.add_argument
    add("data", type=Path, help="the folder to make, or to add to")
    add("--texts", type=Path, metavar="FILE", help="English, as JSON Lines with a text field, perhaps in xz")
    add("--corpus", type=Path, metavar="DIR", help="has train.spacy and dev.spacy")
    add("--handbook", type=Path, metavar="DIR", help="the html folder of Debian's package debian-handbook")
    add("--transformer", metavar="PIPELINE", help="en_core_web_trf, of which all but the weights is kept")
    add("--export", metavar="COMMIT", help="goes into a folder of the same name, for `run --side`")


def paragraphs(folder: Path) -> list[str]:
    pages = sorted(folder.glob("*.html"))
    if not pages:
        raise ValueError(f"{folder} has no pages")
    marked = (
        paragraph
        for page in pages
        for paragraph in re.findall(
            r'<div class="para">(.*?)</?div', page.read_text(encoding="utf8"), re.DOTALL
        )
    )
    texts = (" ".join(html.unescape(re.sub(r"<[^>]*(>|$)", "", paragraph)).split()) for paragraph in marked)
    return list(dict.fromkeys(text for text in texts if len(text) > FEWEST_CHARACTERS))


def translated_paragraphs(handbook: Path, translation: str) -> list[str]:
    """A translation still has some paragraphs in English, which are left out."""
    english = set(paragraphs(handbook / "en-US"))
    texts = [text for text in paragraphs(handbook / translation) if text not in english]
    random.Random(0).shuffle(texts)
    return texts


def prepare(args: argparse.Namespace) -> None:
    args.data.mkdir(parents=True, exist_ok=True)
    if args.texts:
        with (lzma.open if args.texts.suffix == ".xz" else open)(args.texts, "rt", encoding="utf8") as file:
            write_texts(args.data, "en", [json.loads(line)["text"] for line in file])
    if args.corpus:
        for name in ("train.spacy", "dev.spacy"):
            shutil.copyfile(args.corpus / name, args.data / name)
    if args.handbook:
        for language, translation in TRANSLATIONS.items():
            write_texts(args.data, language, translated_paragraphs(args.handbook, translation))
    if args.transformer:
        from .workloads.transformers.skeleton import write_skeleton

        write_skeleton(args.transformer, Data(args.data, args.data))
    if args.export:
        export(args.export, args.data / args.export)
