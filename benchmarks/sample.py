"""A tiny folder of data for dry runs, made from the sample of `cuda-ops compare`."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from rich.progress import Progress
from spacy.tokens import Doc, DocBin

from ops_plugin.cli.sample import sample_docs, train_sample_pipeline

from .data import ENGLISH, OTHER_LANGUAGES, RUSSIAN, write_texts

N_ENDINGS = 3


def write_sample(folder: Path) -> Path:
    """One English pipeline and its texts stand in for those of every language."""
    folder.mkdir()
    nlp = train_sample_pipeline(Progress(disable=True))
    nlp.add_pipe("attribute_ruler").add([[{"TAG": "NNP"}]], {"POS": "PROPN"})
    nlp.to_disk(folder / ENGLISH)
    others = *OTHER_LANGUAGES, RUSSIAN, "es_core_news_md"
    for name in others:
        shutil.copytree(folder / ENGLISH, folder / name)
    docs = sample_docs(nlp.vocab)
    for number, doc in enumerate(docs):
        _add_other_annotations(doc, is_even=number % 2 == 0)
    for part in ("train", "dev"):
        DocBin(docs=docs).to_disk(folder / f"{part}.spacy")
    # Joined in this way, two sentences are as long as one of those that are served.
    texts = [f"{first.text[:-1]} and {second.text}" for first in docs for second in docs[:N_ENDINGS]]
    write_texts(folder, "en", texts)
    for name in others:
        shutil.copyfile(folder / "en.jsonl.xz", folder / f"{name.partition('_')[0]}.jsonl.xz")
    if find_spec("spacy_curated_transformers") and find_spec("spacy_transformers"):
        from .workloads.transformers.skeleton import write_tiny_skeleton

        write_tiny_skeleton(folder)
    return folder


def _add_other_annotations(doc: Doc, is_even: bool) -> None:
    doc.cats = {"even": float(is_even), "odd": float(not is_even)}
    doc.spans["sc"] = list(doc.ents)
    for token in doc:
        token.lemma_, token.pos_ = token.lower_, "NOUN" if token.tag_.startswith("N") else "X"
        token.set_morph("Number=Plur" if token.tag_ == "NNS" else "")
