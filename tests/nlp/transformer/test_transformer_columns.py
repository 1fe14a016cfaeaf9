"""A transformer takes texts as columns, and its docs are made at the end of the run with stock's data."""

import random
from unittest import mock

import pytest
from against_stock import accelerated, check, contents, on_stock, packed_only, piped
from test_transformer_costs import counting
from tiny_checkpoints import MOST_PIECES
from tiny_pipelines import PACKAGES, hf, hf_listener, spans, tagger, tagging, whole
from tiny_vocabularies import TEXTS, plain_texts, random_texts

import ops_plugin
from ops_plugin.nlp.runner import inputs
from ops_plugin.nlp.tokens.tokenizer import TextSource
from ops_plugin.nlp.transformers.encoder import formats, predicting

pytestmark = pytest.mark.usefixtures("tokenized_in_batches")
each_package = pytest.mark.parametrize("package", PACKAGES)
SMALL_GROUPS = {"max_batch_items": 30}


def some_texts(seed):
    """With an empty text, and texts that are shorter and longer than a window."""
    rng = random.Random(seed)
    return rng.sample(["", *random_texts(*rng.choices(range(1, 25), k=8), seed=seed)], 9)


@each_package
def test_texts_get_stocks_docs(ops, package):
    with counting(TextSource, "docs") as make_docs:
        check(ops, whole(package), piped([*some_texts(0), *some_texts(1)], batch_size=6))
    assert make_docs.call_count == 3


@each_package
def test_a_table_is_made_with_no_docs(ops, package):
    def tags_and_heads(nlp):
        docs = list(nlp.pipe(TEXTS))
        return {
            "tags": [[token.tag_ for token in doc] for doc in docs],
            "heads": [[token.head.i for token in doc] for doc in docs],
        }

    expected = on_stock(whole(package), tags_and_heads)
    with accelerated(ops, whole(package)) as nlp, packed_only(), counting(TextSource, "docs") as make_docs:
        assert ops_plugin.to_arrow(nlp, TEXTS, columns=list(expected)).to_pydict() == expected
        assert "makes no docs" in ops_plugin.explain(nlp)
    assert not make_docs.called


def test_explain_names_a_transformer_whose_spans_need_docs(emulator_ops):
    with accelerated(emulator_ops, [hf(get_spans=spans("sent_spans")), tagger(hf_listener())]) as nlp:
        assert "makes docs, for transformer" in ops_plugin.explain(nlp)


@each_package
def test_tokens_that_are_merged_later_keep_their_pieces(ops, package):
    """The doc's data must know where its tokens ended, though it was made before the doc."""

    def pieces_per_token(doc):
        data = contents(doc)["trf_data"]
        return (data["lengths"][-1] if package == "curated" else data["align"][1])[2]

    with accelerated(ops, tagging(package)) as nlp:
        _, doc = nlp.pipe(plain_texts(3, 5))
        first, second, *others = pieces_per_token(doc)
        with doc.retokenize() as retokenizer:
            retokenizer.merge(doc[:2])
        assert pieces_per_token(nlp.get_pipe("tagger")(doc)) == [first + second, *others]


@pytest.mark.parametrize("kind", ["roberta", "bert with token types", "distilbert"])
def test_groups_are_encoded_together_and_padded_apart(ops, kind):
    def work(nlp):
        random.seed(0)
        return [piped(some_texts(seed))(nlp) for seed in (2, 3)], str(random.getstate())

    pipes = [hf(kind, pipe=SMALL_GROUPS, output_hidden_states=True), tagger(hf_listener())]
    with counting(predicting.Predictor, "predict") as encode:
        (docs, _), _ = check(ops, pipes, work)
    assert encode.call_count == 2
    assert len({doc["trf_data"]["arrays"][0][1][1] for doc in docs}) > 2


def test_only_the_group_with_a_long_span_counts_as_cut(ops):
    pipes = [hf("bert", spans("doc_spans"), pipe={"max_batch_items": 2 * MOST_PIECES + 20})]
    docs = check(ops, pipes, piped(plain_texts(MOST_PIECES + 5, 3, 30, 4)))
    assert [doc["trf_data"]["align"][0][0] for doc in docs] == ["int64", "int32", "int32", "int32"]


@each_package
@pytest.mark.parametrize("ops", ["emulator"], indirect=True)
def test_a_calls_listeners_are_launched_before_the_wait_for_the_encoder(ops, replays, package):
    def is_finite(total):
        launched.append(len(replays))
        return True

    launched = []
    with accelerated(ops, whole(package), precision="float16") as nlp:
        for text in plain_texts(3, 4):
            nlp(text)
        replays.clear()
        with mock.patch.object(formats, "math", mock.Mock(isfinite=is_finite)):
            nlp(*plain_texts(5))
    assert (launched, len(replays)) == ([1], 2)


@each_package
def test_a_lists_next_batch_is_tokenized_before_the_wait_for_the_encoder(emulator_ops, package):
    events = mock.Mock()
    with (
        accelerated(emulator_ops, tagging(package), precision="float16") as nlp,
        counting(predicting.Predictor, "predict") as encode,
        counting(inputs, "prefetch") as prefetch,
        mock.patch.object(formats, "math", events.math),
    ):
        events.attach_mock(encode, "encode")
        events.attach_mock(prefetch, "prefetch")
        next(nlp.pipe(TEXTS, batch_size=2))
    assert [name for name, _, _ in events.mock_calls] == ["encode", "prefetch", "math.isfinite"]
