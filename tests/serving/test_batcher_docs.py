"""Through a batcher, real models give each text the doc that it gets alone."""

import asyncio
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy
import pytest
import spacy
from batcher_rig import PATIENCE, Pause
from thinc.api import Model, chain, expand_window, fix_random_seed, list2ragged, use_ops, with_array
from thinc.util import to_numpy

import ops_plugin
from ops_plugin.nlp.independence import why_docs_may_mix
from ops_plugin.nlp.tokens import tokenizer
from ops_plugin.serving.batcher import own_vectors
from ops_plugin.serving.batcher.thread_safety import is_thread_safe

TEXTS = ["One short text.", "", "Another, which is longer than that.", "Hi", "The last one."]
EMBED = {
    "@architectures": "spacy.MultiHashEmbed.v2",
    "width": 16,
    "attrs": ["NORM"],
    "rows": [50],
    "include_static_vectors": False,
}
ENCODERS = {
    "maxout": {"@architectures": "spacy.MaxoutWindowEncoder.v2", "maxout_pieces": 2},
    "mish": {"@architectures": "spacy.MishWindowEncoder.v2"},
}


@pytest.fixture(params=["cpu", "emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def prepare(request):
    """Chooses the backend, and gives what a pipeline needs on it."""
    if request.param == "cpu":
        with use_ops("cpu"):
            yield lambda nlp: nlp
    else:
        ops_plugin.activate(request.param)
        yield ops_plugin.accelerate
        ops_plugin.deactivate()


def build(encoder):
    fix_random_seed(0)
    encode = {**ENCODERS[encoder], "width": 16, "window_size": 1, "depth": 2}
    nlp = spacy.blank("en")
    nlp.add_pipe(
        "tok2vec", config={"model": {"@architectures": "spacy.Tok2Vec.v2", "embed": EMBED, "encode": encode}}
    )
    bag = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "ngram_size": 1, "length": 64}
    textcat = nlp.add_pipe("textcat", config={"model": {**bag, "no_output_layer": False}})
    textcat.add_label("A")
    textcat.add_label("B")
    nlp.initialize()
    return nlp


def in_one_batch(batcher, convert=None, texts=TEXTS):
    all_wait = threading.Event()

    async def run():
        is_held = threading.Event()
        held = asyncio.create_task(batcher.call_async("Hold", lambda doc: is_held.set() or all_wait.wait(60)))
        await asyncio.to_thread(is_held.wait, 300)
        calls = [asyncio.create_task(batcher.call_async(text, convert)) for text in texts]
        await asyncio.sleep(0)
        all_wait.set()
        await held
        return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(run())


def is_as_alone(nlp, docs):
    return all(
        doc.cats == pytest.approx(alone.cats)
        and numpy.allclose(to_numpy(doc.tensor), to_numpy(alone.tensor), atol=1e-4)
        for doc, alone in zip(docs, map(nlp, TEXTS), strict=True)
    )


def test_a_padded_encoder_is_merged(prepare):
    nlp = prepare(build("maxout"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batcher = ops_plugin.Batcher(nlp)
    with batcher:
        assert is_as_alone(nlp, in_one_batch(batcher))


def test_the_mish_encoder_is_kept_apart(prepare):
    nlp = prepare(build("mish"))
    with pytest.warns(RuntimeWarning, match="tok2vec, since its expand_window layer sees into the next doc"):
        batcher = ops_plugin.Batcher(nlp)
    with batcher, ops_plugin.Batcher(nlp, independent=["tok2vec"]) as careless:
        assert is_as_alone(nlp, in_one_batch(batcher))
        assert not is_as_alone(nlp, in_one_batch(careless))


def test_zones_leave_the_vocabulary_as_it_was(prepare):
    nlp = prepare(build("maxout"))
    sizes = len(nlp.vocab.strings), len(list(nlp.vocab))
    with ops_plugin.Batcher(nlp, memory_zone=True) as batcher:
        for _ in range(2):
            assert in_one_batch(batcher, str) == TEXTS
    assert (len(nlp.vocab.strings), len(list(nlp.vocab))) == sizes


def bytes_kept_alive_by(array):
    # CuPy's memory may be shared by arrays that have no base.
    memory = getattr(getattr(array, "data", None), "mem", None)
    return memory.size if memory else (array if array.base is None else array.base).nbytes


@pytest.mark.parametrize("convert", [None, lambda doc: doc[:]], ids=["doc", "span"])
def test_a_doc_that_is_kept_holds_only_its_own_vectors(prepare, convert):
    nlp, texts = prepare(build("maxout")), ["Short.", "long " * 400]
    with ops_plugin.Batcher(nlp) as batcher:
        short, long = (each.doc for each in in_one_batch(batcher, convert, texts))
    assert bytes_kept_alive_by(short.tensor) < long.tensor.nbytes / 2
    assert numpy.allclose(to_numpy(short.tensor), to_numpy(nlp(texts[0]).tensor), atol=1e-4)


def test_a_doc_that_is_not_kept_costs_no_copy(prepare):
    with (
        ops_plugin.Batcher(prepare(build("maxout"))) as batcher,
        mock.patch.object(own_vectors, "deepcopy") as deepcopy,
    ):
        assert in_one_batch(batcher, str) == TEXTS
    deepcopy.assert_not_called()


@pytest.mark.parametrize("memory_zone", [False, True])
def test_texts_go_through_the_first_stages_as_columns(prepare, memory_zone, monkeypatch):
    def convert(doc):
        return doc.to_json(), doc.user_data["visits"]

    monkeypatch.setattr(tokenizer, "FEWEST_CHARACTERS", 1)
    nlp = build("maxout")
    nlp.remove_pipe("textcat")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("batcher_fussy")
    texts = [*TEXTS, "Don't.  Go :)", " "]
    with (
        ops_plugin.Batcher(prepare(nlp), memory_zone=memory_zone) as batcher,
        mock.patch.object(tokenizer, "TextSource", wraps=tokenizer.TextSource) as source,
    ):
        found = in_one_batch(batcher, convert, texts)
    assert source.call_count == (prepare is ops_plugin.accelerate)
    assert found == [convert(nlp(text)) for text in texts]


@pytest.mark.parametrize("bad", ["\ud800", "a long rule"], ids=["tokenizer", "stage"])
def test_a_bad_text_among_columns_fails_alone(prepare, bad, monkeypatch):
    monkeypatch.setattr(tokenizer, "FEWEST_CHARACTERS", 1)
    nlp = build("maxout")
    nlp.add_pipe("attribute_ruler").add([[{"ORTH": "rule"}]], {"TAG": "A"}, index=5)
    with ops_plugin.Batcher(prepare(nlp)) as batcher:
        *docs, error = in_one_batch(batcher, texts=[*TEXTS, bad])
    with pytest.raises(type(error)):
        nlp(bad)
    assert is_as_alone(nlp, docs)


def test_short_texts_pass_a_long_one_in_a_pipeline_like_spacys_own(prepare):
    nlp = build("maxout")
    for name in "tagger", "parser", "ner":
        nlp.add_pipe(name).add_label("A")
    nlp.add_pipe("attribute_ruler", before="ner")
    nlp.initialize()
    nlp.add_pipe("lemmatizer", before="ner", config={"mode": "lookup"}).lookups.add_table("lemma_lookup", {})
    nlp.get_pipe("attribute_ruler").add([[{"ORTH": "Short"}]], {"POS": "ADJ"})
    unsafe = [name for name, each in prepare(nlp).pipeline if not is_thread_safe(each)]
    assert unsafe == ([] if prepare is ops_plugin.accelerate else ["parser", "ner"])
    pause = Pause()
    with ThreadPoolExecutor(1) as threads, ops_plugin.Batcher(nlp, batch_chars=10) as batcher:
        with nlp.select_pipes(disable=unsafe):
            long = pause.start(threads, batcher, "This is a long text.")
            assert batcher("Short", str, timeout=PATIENCE) == "Short"
        pause.go.set()
        assert long.result() == "This is a long text."


def test_spacys_default_components_are_all_merged():
    nlp = spacy.blank("en")
    models = "tok2vec tagger morphologizer trainable_lemmatizer senter parser ner textcat spancat span_finder"
    names = f"{models} sentencizer attribute_ruler entity_ruler span_ruler merge_entities".split()
    assert {name: why for name in names if (why := why_docs_may_mix(nlp.add_pipe(name)))} == {}


@pytest.mark.parametrize(
    ("layers", "may_mix"),
    [
        ([with_array(chain(expand_window(1), expand_window(2)), pad=3)], False),
        ([with_array(chain(expand_window(1), expand_window(2)), pad=2)], True),
        ([list2ragged(), with_array(expand_window(1), pad=1)], True),
        ([with_array(Model("unknown", lambda model, X, is_train: (X, None)), pad=100)], True),
    ],
)
def test_padding_must_cover_all_that_a_model_can_see(layers, may_mix):
    component = spacy.blank("en").add_pipe("tok2vec")
    component.model.layers[:] = layers
    assert bool(why_docs_may_mix(component)) == may_mix
