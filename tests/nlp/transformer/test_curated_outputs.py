"""spacy-curated-transformers: `trf_data` is stock's, for each architecture and each way to cut a doc."""

import pytest
from against_stock import (
    accelerated,
    assert_same_bits,
    check,
    check_own_module,
    contents,
    on_plugin,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import assert_close
from spacy.tokens import Doc, DocBin
from spacy_curated_transformers.models.output import DocTransformerOutput
from thinc.api import Ragged
from tiny_checkpoints import DEPTH, WIDTH
from tiny_pipelines import STRIDE, WINDOW, alone, curated, tagging, whole
from tiny_vocabularies import TEXTS, plain_texts, random_texts

ALL_LAYERS = {"all_layer_outputs": True}
ARCHITECTURES = {
    "BERT": curated("Bert"),
    "RoBERTa": curated("Roberta"),
    "XLM-R": curated("Xlmr"),
    "CamemBERT": curated("Camembert"),
    "ALBERT": curated("Albert", pipe=ALL_LAYERS),
    "ALBERT in groups": curated("Albert", num_hidden_layers=4, num_hidden_groups=2, pipe=ALL_LAYERS),
    "relu, plain WordPiece": curated("Bert", "Wordpiece", hidden_act="relu", num_attention_heads=2),
    "gelu_new, characters": curated("Bert", "Char", hidden_act="gelu_new", layer_norm_eps=0.1),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures(ops, name):
    check(ops, [ARCHITECTURES[name]], piped(TEXTS + random_texts(3, 9, 30, 17), batch_size=5))


@pytest.mark.parametrize("all_layers", [False, True])
def test_the_form_of_trf_data(ops, all_layers):
    pipes = [curated(pipe={"all_layer_outputs": all_layers})]
    expected = on_stock(pipes, piped())
    with accelerated(ops, pipes) as nlp, packed_only():
        docs = [*nlp.pipe(TEXTS), *map(nlp, TEXTS)]
        assert_close(list(map(contents, docs)), expected * 2)
    for doc in docs:
        data = doc._.trf_data
        assert type(data) is DocTransformerOutput and type(data.all_outputs) is list
        assert data.num_outputs == (DEPTH + 1 if all_layers else 1)
        assert doc.tensor.size == 0
        for layer in data.all_outputs:
            assert type(layer) is Ragged
            assert isinstance(layer.data, ops.xp.ndarray) and isinstance(layer.lengths, ops.xp.ndarray)
            assert (layer.lengths.dtype, layer.lengths.shape) == ("int32", (len(doc),))
            assert (layer.data.dtype, layer.data.shape) == ("float32", (int(layer.lengths.sum()), WIDTH))


def test_all_layer_outputs_can_be_switched_between_calls(ops):
    def work(nlp):
        found = []
        for all_layers in (False, True, False):
            nlp.get_pipe("transformer").all_layer_outputs = all_layers
            found += [contents(nlp(TEXTS[0])) for _ in range(3)]
        return found

    check(ops, alone("curated"), work)


def test_trf_data_is_saved_with_the_doc(ops):
    with accelerated(ops, [curated(pipe=ALL_LAYERS)]) as nlp, packed_only():
        docs = list(nlp.pipe(TEXTS))
        expected = list(map(contents, docs))
        assert_same_bits([contents(Doc(nlp.vocab).from_bytes(doc.to_bytes())) for doc in docs], expected)
        doc_bin = DocBin(store_user_data=True).from_bytes(DocBin(docs=docs, store_user_data=True).to_bytes())
        loaded = [contents(doc)["trf_data"] for doc in doc_bin.get_docs(nlp.vocab)]
        assert_same_bits(loaded, [doc["trf_data"] for doc in expected])


@pytest.mark.parametrize("window, stride", [(WINDOW, STRIDE), (8, 8), (8, 4), (9, 5), (8, 7)])
def test_every_length_up_to_three_windows(ops, window, stride):
    lengths = range(1, 3 * window)
    docs = check(ops, [curated("Bert", window=window, stride=stride)], piped(plain_texts(*lengths)))
    assert [len(doc["trf_data"]["rows"][0]) for doc in docs] == list(lengths)


def test_every_length_in_single_calls(ops):
    texts = plain_texts(*range(1, WINDOW + STRIDE + 2))
    check(ops, alone("curated"), lambda nlp: [contents(nlp(text)) for text in texts + texts[::-1]])


def test_a_piece_in_three_spans_is_left_to_stock(ops):
    check_own_module(ops, [curated("Bert", window=9, stride=4)], piped(plain_texts(3, 7, 8, 20)))


def test_a_window_that_is_too_long_for_the_model_is_refused_as_on_stock(ops):
    def work(nlp):
        with pytest.raises(ValueError, match="maximum sequence length"):
            nlp(*plain_texts(33))
        return contents(nlp(*plain_texts(30)))

    pipes = [curated("Bert", window=40, stride=40)]
    expected = on_stock(pipes, work)
    with accelerated(ops, pipes) as nlp:
        assert_close(work(nlp), expected)


@pytest.mark.parametrize(
    "texts", [[""], ["", ""], ["", TEXTS[0], "", TEXTS[1], ""]], ids=["one", "all", "some"]
)
def test_empty_docs(ops, texts):
    check(ops, alone("curated"), lambda nlp: [*piped(texts)(nlp), contents(nlp(""))])


def test_empty_docs_do_not_change_the_annotations_of_others(ops):
    expected = on_stock(whole("curated"), piped(TEXTS[:2]))
    docs = on_plugin(ops, whole("curated"), piped(["", TEXTS[0], "", TEXTS[1], ""]))
    assert_close(docs[1::2], expected)
    assert [doc["annotations"] for doc in docs[::2]] == [[], [], []]


def test_docs_of_only_whitespace_are_annotated(ops):
    """Stock raises. Such a token's vector is zeros, so it gets the tag that it gets within a text."""
    space_tag = on_stock(tagging("curated"), lambda nlp: nlp("cat\ncat")[1].tag_)
    with accelerated(ops, whole("curated")) as nlp, packed_only():
        docs = [*map(nlp, ["\n"] * 3), *nlp.pipe([" ", "\n\t"]), next(iter(nlp.pipe(["\n", "cat"])))]
        for doc in docs:
            assert [(token.tag_, token.dep_) for token in doc] == [(space_tag, "ROOT")]
            assert doc.has_annotation("ENT_IOB")
            assert doc._.trf_data.last_hidden_layer_state.lengths.tolist() == [0]
