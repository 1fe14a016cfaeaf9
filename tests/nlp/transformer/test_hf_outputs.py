"""spacy-transformers: `trf_data` is stock's, for each architecture and each way to cut a doc."""

import pytest
from against_stock import (
    accelerated,
    assert_same_bits,
    check,
    check_own_module,
    contents,
    exactly,
    floats,
    hf_contents,
    on_stock,
    packed_only,
    piped,
)
from fusion.compare import assert_close
from spacy.tokens import Doc
from spacy_transformers.util import registry
from tiny_checkpoints import DEPTH, MOST_PIECES
from tiny_pipelines import MEAN, alone, hf, hf_layer, hf_listener, spans, tagger, tagging
from tiny_vocabularies import TEXTS, plain_texts, random_texts

import ops_plugin
from ops_plugin.upstream import sources

PACKED = ["bert", "bert with token types", "roberta", "xlm-roberta", "distilbert"]
AWKWARD = [
    "don't cat's e-mail,to",
    "🙂🙂 cat🙂 東京",
    "  cat \n\n\tsat  ",
    "\n",
    "cafe\u0301 \u200b ﬁn \x00 on",
]
SENTENCIZER = ("sentencizer", "sentencizer", {})


@registry.span_getters("tests.uneven_spans.v1")
def uneven_spans():
    """Some tokens are in three spans."""
    return lambda docs: [[doc[:3], doc[1:5], doc[2:]] if len(doc) > 5 else [doc[:]] for doc in docs]


@registry.span_getters("tests.spans_with_a_gap.v1")
def spans_with_a_gap():
    return lambda docs: [[doc[:2], doc[4:9]] if len(doc) > 5 else [doc[:]] for doc in docs]


@pytest.mark.parametrize("kind", PACKED)
def test_architectures(ops, kind):
    docs = check(ops, [hf(kind)], piped(TEXTS + AWKWARD + random_texts(3, 9, 30), batch_size=7))
    assert ("pooler_output" in docs[0]["trf_data"]["outputs"]) == (kind != "distilbert")
    if kind == "bert with token types":
        assert 1 in docs[0]["trf_data"]["arrays"][2][2][0]


@pytest.mark.parametrize("activation", ["relu", "gelu_new"])
def test_the_configs_activation_and_epsilon(ops, activation):
    check(ops, [hf("bert", hidden_act=activation, layer_norm_eps=0.1)])


def test_another_architecture_keeps_its_module(ops):
    explanation = check_own_module(ops, [hf("electra"), tagger(hf_listener())], piped(TEXTS + AWKWARD))
    assert "electra" in explanation.lower()
    assert "not accelerated" not in explanation


def test_hidden_states(ops):
    docs = check(ops, [hf(output_hidden_states=True)])
    assert len(docs[0]["trf_data"]["outputs"]["hidden_states"]) == DEPTH + 1


def test_attentions_come_from_the_models_own_module(ops):
    assert "attentions" in check_own_module(ops, [hf(output_attentions=True)])


def test_a_decoder_keeps_its_causal_mask(ops):
    check_own_module(ops, [hf("bert", is_decoder=True, use_cache=False)])


@pytest.mark.parametrize(
    "kind, texts",
    [
        ("roberta padded on the left", TEXTS),
        ("roberta", ["the <pad> cat sat", "<pad>", "Ann went to Rome and the mat"]),
    ],
    ids=["padding on the left", "the padding token in the text"],
)
def test_unusual_padding(ops, kind, texts):
    """RoBERTa gives such a piece no position. Either encoder may run."""
    pipes = [hf(kind)]
    expected = on_stock(pipes, piped(texts))
    with accelerated(ops, pipes) as nlp:
        assert_close(piped(texts)(nlp), expected)


@pytest.mark.parametrize(
    "kind, text",
    [("roberta", "<s> the </s> cat<mask>sat <unk>"), ("bert", "[CLS] the [PAD] cat[SEP] [MASK]")],
)
def test_special_tokens_in_the_text(ops, kind, text):
    check(ops, [hf(kind)], piped([text, TEXTS[0]]))


def test_every_length_up_to_three_windows(ops):
    check(ops, alone("hf"), piped(plain_texts(*range(1, 19))))


def test_sub_batches_are_padded_as_on_stock(ops):
    check(ops, [hf(pipe={"max_batch_items": 30})], piped(random_texts(2, 12, 3, 7, 25, 7, 1)))


@pytest.mark.parametrize(
    "get_spans",
    [
        spans("strided_spans", window=5, stride=5),
        spans("strided_spans", window=6, stride=2),
        spans("sent_spans"),
        spans("doc_spans"),
        {"@span_getters": "tests.uneven_spans.v1"},
    ],
    ids=["no overlap", "three deep", "sentences", "docs", "uneven"],
)
def test_span_getters(ops, get_spans):
    check(ops, [SENTENCIZER, hf(get_spans=get_spans), tagger(hf_listener())])


def test_spans_that_leave_tokens_out_are_left_to_stock(ops):
    pipes = [hf(get_spans={"@span_getters": "tests.spans_with_a_gap.v1"})]
    check_own_module(ops, pipes)
    with accelerated(ops, pipes, precision="float16") as nlp, pytest.warns(RuntimeWarning, match="cover"):
        nlp(TEXTS[1])


@pytest.mark.parametrize("longest", [MOST_PIECES - 3, MOST_PIECES - 2, MOST_PIECES - 1, MOST_PIECES + 9])
def test_truncation(ops, longest):
    pipes = [hf("bert", spans("doc_spans")), tagger(hf_listener())]
    docs = check(ops, pipes, piped(plain_texts(4, longest, 9)))
    assert len(docs[1]["trf_data"]["strings"][0]) == min(longest + 2, MOST_PIECES)


@pytest.mark.parametrize(
    "texts", [[""], ["", ""], ["", TEXTS[0], "", TEXTS[1], ""]], ids=["one", "all", "some"]
)
def test_empty_docs(ops, texts):
    check(ops, tagging("hf"), lambda nlp: [*piped(texts)(nlp), contents(nlp(""))])


def test_outputs_are_on_the_device_and_are_saved_with_the_doc(ops):
    with accelerated(ops, alone("hf")) as nlp, packed_only():
        for doc in [*nlp.pipe(TEXTS), nlp(TEXTS[1])]:
            assert [isinstance(each, ops.xp.ndarray) for each in doc._.trf_data.tensors] == [True, True]
            assert_same_bits(contents(Doc(nlp.vocab).from_bytes(doc.to_bytes())), contents(doc))


def test_set_extra_annotations_gets_the_whole_batch(ops):
    def work(nlp):
        seen = []

        def note(docs, batch):
            states = batch.model_output.last_hidden_state.cpu().numpy()
            seen.append(
                {
                    "type": type(batch).__name__,
                    "docs": list(map(contents, docs)),
                    "doc_data": list(map(hf_contents, batch.doc_data)),
                    "spans": [[(span.start, span.end) for span in each] for each in batch.spans],
                    "strings": batch.wordpieces.strings,
                    "align": [exactly(batch.align.dataXd), exactly(batch.align.lengths)],
                    "rows": floats(states)[batch.wordpieces.attention_mask == 1],
                }
            )

        nlp.get_pipe("transformer").set_extra_annotations = note
        return piped(batch_size=3)(nlp), [contents(nlp(TEXTS[0])) for _ in range(3)], seen

    assert len(check(ops, alone("hf"), work)[2]) == 5


def test_a_transformer_inside_a_component(ops):
    def work(nlp):
        scores = nlp.get_pipe("tagger").model.predict([nlp.make_doc(text) for text in TEXTS])
        return list(map(floats, scores)), [[token.tag_ for token in doc] for doc in nlp.pipe(["", *TEXTS])]

    check(ops, [tagger(hf_layer("Tok2VecTransformer", "roberta", pooling=MEAN))], work)


def test_an_unchecked_transformers_gets_a_warning_with_the_command(ops, monkeypatch):
    monkeypatch.setattr(sources, "is_checked", lambda name: not name.startswith("transformers:"))
    with pytest.warns(RuntimeWarning, match="slower code, since transformers.* run `.* pip install"):
        check_own_module(ops, alone("hf"))


def test_flushing_the_cache_gets_a_warning_that_names_the_setting(ops):
    with accelerated(ops, alone("hf")) as nlp:
        nlp.get_pipe("transformer").model.attrs["flush_cache_chance"] = 1e-9
        with pytest.warns(RuntimeWarning, match="slower code.*set `flush_cache_chance`"):
            nlp(TEXTS[0])
        assert "set `flush_cache_chance`" in ops_plugin.explain(nlp)
