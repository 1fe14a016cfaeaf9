"""Each token gets its own pieces when tokens are merged or split between a transformer and a listener."""

import numpy as np
import pytest
import spacy
from against_stock import accelerated, floats, on_stock
from fusion.compare import assert_close, host
from spacy.language import Language
from spacy.tokens import Doc
from spacy_curated_transformers.models.output import DocTransformerOutput
from tiny_checkpoints import DEPTH
from tiny_pipelines import PACKAGES, curated, curated_listener, tagger, tagging, weighting_listener, whole
from tiny_vocabularies import plain_texts

import ops_plugin

each_package = pytest.mark.parametrize("package", PACKAGES)
each_change = pytest.mark.parametrize(
    "changes", [["tests_merge"], ["tests_split"], ["tests_merge", "tests_split"]], ids=str
)
TEXTS = ["Ann unpronounceable " + text for text in plain_texts(5, 12)]


@Language.component("tests_merge")
def merge(doc):
    with doc.retokenize() as retokenizer:
        retokenizer.merge(doc[-4:-2])
    return doc


@Language.component("tests_split")
def split(doc):
    with doc.retokenize() as retokenizer:
        retokenizer.split(doc[1], [doc[1].text[:2], doc[1].text[2:]], [(doc[1], 0), (doc[1], 0)])
    return doc


def pieces_by_token(doc, layer=-1):
    """Each token's characters, and the rows of its pieces."""
    data = doc._.trf_data
    if isinstance(data, DocTransformerOutput):
        rows, lengths = data.all_outputs[layer].dataXd, data.all_outputs[layer].lengths
    else:
        rows, lengths = data.tensors[0].reshape(-1, data.width)[data.align.data.ravel()], data.align.lengths
    parts = np.split(rows, np.cumsum(lengths)[:-1])
    return [(characters(token), part) for token, part in zip(doc, parts, strict=True)]


def characters(token):
    return set(range(token.idx, token.idx + len(token)))


def own_vectors(doc, pieces):
    return np.array(
        [
            np.vstack([rows for place, rows in pieces if place & characters(token)]).mean(axis=0)
            for token in doc
        ]
    )


def listener_of(nlp):
    return nlp.get_pipe("tagger").model.get_ref("tok2vec")


@each_package
@each_change
def test_each_token_has_its_own_pieces(ops, package, changes):
    """A merge and a split together leave the number of tokens as it was."""
    pieces = on_stock(whole(package), lambda nlp: [pieces_by_token(doc) for doc in nlp.pipe(TEXTS)])
    with accelerated(ops, whole(package)) as nlp:
        for name in changes:
            nlp.add_pipe(name, before="tagger")
        for docs in [list(nlp.pipe(TEXTS)), *([nlp(text) for text in TEXTS] for _ in range(3))]:
            vectors = list(map(own_vectors, docs, pieces))
            assert_close(list(map(floats, listener_of(nlp).predict(docs))), vectors)
            tagger = nlp.get_pipe("tagger")
            W, b = (host(tagger.model.get_ref("softmax").get_param(name)) for name in "Wb")
            expected = [[tagger.labels[i] for i in (each @ W.T + b).argmax(axis=1)] for each in vectors]
            assert [[token.tag_ for token in doc] for doc in docs] == expected


@each_change
@pytest.mark.parametrize("kind", ["weighting", "layers"])
def test_listeners_to_all_layers(ops, changes, kind):
    def layers_by_doc(nlp):
        return [[pieces_by_token(doc, layer) for layer in range(DEPTH + 1)] for doc in nlp.pipe(TEXTS)]

    pipes = [curated(pipe={"all_layer_outputs": True}), tagger(weighting_listener())]
    pieces = on_stock(pipes, layers_by_doc)
    with accelerated(ops, pipes) as nlp:
        for name in changes:
            nlp.add_pipe(name, before="tagger")
        docs = list(nlp.pipe(TEXTS, disable=["tagger"]))
        expected = [
            [own_vectors(doc, layer) for layer in each] for doc, each in zip(docs, pieces, strict=True)
        ]
        if kind == "layers":
            config = {"model": curated_listener("TransformerLayers", layers=DEPTH)}
            listener = ops_plugin.accelerate(spacy.registry.resolve(config)["model"])
            assert_close([list(map(floats, layers)) for layers in listener.predict(docs)], expected)
        else:
            state = listener_of(nlp).layers[0].shims[0]._model.state_dict()
            weights = (state["layer_weights"].softmax(-1) * state["scale"]).cpu().numpy()
            expected = [np.tensordot(weights, layers, 1) for layers in expected]
            assert_close(list(map(floats, listener_of(nlp).predict(docs))), expected)


def test_training_on_the_output_of_a_frozen_transformer(ops):
    pieces = on_stock(tagging("hf"), lambda nlp: [pieces_by_token(doc) for doc in nlp.pipe(TEXTS)])
    with accelerated(ops, tagging("hf")) as nlp:
        docs = [merge(doc) for doc in nlp.pipe(TEXTS)]
        vectors = listener_of(nlp).begin_update(docs)[0]
        assert_close(list(map(floats, vectors)), list(map(own_vectors, docs, pieces)))


@each_package
def test_a_saved_doc_no_longer_says_what_its_tokens_were(ops, package):
    with accelerated(ops, tagging(package)) as nlp:
        doc = nlp(TEXTS[0])
        loaded = Doc(nlp.vocab).from_bytes(doc.to_bytes())
        with pytest.raises(
            ValueError, match=f"{len(doc) - 1} tokens, but its trf_data was made for {len(doc)}"
        ):
            nlp.get_pipe("tagger")(merge(loaded))
