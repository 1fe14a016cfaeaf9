"""The built-in sample, and the small pipeline that `compare` trains on it."""

from importlib.resources import files

import spacy
from rich.progress import Progress
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.vocab import Vocab
from thinc.api import fix_random_seed, use_ops

from ..corpus.files import Text

_EPOCHS = 20
_BATCH_SIZE = 8
_ENCODER = {
    "@architectures": "spacy.HashEmbedCNN.v2",
    "width": 32,
    "depth": 2,
    "embed_size": 500,
    "window_size": 1,
    "maxout_pieces": 3,
    "subword_features": True,
    "pretrained_vectors": None,
}


def sample_docs(vocab: Vocab) -> list[Doc]:
    """The labelled sentences."""
    docs = []
    for line in _read_lines("sample_labelled.txt"):
        columns = zip(*(token.split("/") for token in line.split()), strict=True)
        words, tags, heads, deps, ents = map(list, columns)
        docs.append(
            Doc(
                vocab,
                words=words,
                spaces=[following not in ".,?" for following in [*words[1:], "."]],
                tags=tags,
                heads=[int(head) - 1 if head != "0" else index for index, head in enumerate(heads)],
                deps=deps,
                ents=ents,  # type: ignore[arg-type]
            )
        )
    return docs


def sample_texts() -> list[Text]:
    """Texts that the pipeline is not trained on: its answers to them are close calls, which show errors."""
    return [Text(line, "the built-in sample") for line in _read_lines("sample_texts.txt")]


def train_sample_pipeline(progress: Progress) -> Language:
    """A tagger, parser and entity recognizer, trained on the CPU."""
    fix_random_seed(0)
    with use_ops("cpu"):
        nlp = spacy.blank("en")
        model = {"tok2vec": _ENCODER}
        nlp.add_pipe("tagger", config={"model": model})
        nlp.add_pipe("parser", config={"model": model, "min_action_freq": 1})
        nlp.add_pipe("ner", config={"model": model})
        examples = [Example(nlp.make_doc(doc.text), doc) for doc in sample_docs(nlp.vocab)]
        optimizer = nlp.initialize(lambda: examples)
        optimizer.learn_rate = 0.005
        task = progress.add_task("Training a small pipeline", total=_EPOCHS)
        for _ in range(_EPOCHS):
            for batch in spacy.util.minibatch(examples, _BATCH_SIZE):
                nlp.update(batch, sgd=optimizer)
            progress.advance(task)
    return nlp


def _read_lines(name: str) -> list[str]:
    lines = files("ops_plugin.cli").joinpath(name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]
