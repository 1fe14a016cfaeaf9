"""Accelerated spaCy components compute what spaCy's do."""

import numpy as np
import pytest
import spacy
from fusion import pipelines as p
from fusion.compare import assert_close, counted, gradient_for, gradients, host, randomize
from thinc.api import NumpyOps, Ragged, fix_random_seed, set_dropout_rate

from ops_plugin import accelerate, activate
from ops_plugin.fusion.steps import blocks


@spacy.registry.misc("ops_plugin_tests.pairs.v1")
def make_pair_suggester():
    def suggest(docs, *, ops):
        spans = [[(i, i + 2) for i in range(0, len(doc) - 1, 2)] for doc in docs]
        bounds = np.array(sum(spans, []), "int32").reshape(-1, 2)
        return Ragged(ops.asarray(bounds), ops.asarray1i([len(each) for each in spans]))

    return suggest


def textcat(model):
    return "textcat", {"model": model}


REDUCTIONS = {f"use_reduce_{name}": True for name in ("first", "last", "max", "mean")}
COMPONENTS = {
    "tagger": p.tagging("tagger"),
    "smoothed tagger": p.tagging("tagger", label_smoothing=0.1),
    "morphologizer": p.tagging("morphologizer", label_smoothing=0.05),
    "senter": p.tagging("senter"),
    "lemmatizer": p.lemmatizer(),
    "lemmatizer, top 2": p.lemmatizer(top_k=2),
    "lemmatizer, top 30": p.lemmatizer(top_k=30),
    "ensemble": p.ensemble(),
    "multilabel ensemble": p.ensemble(exclusive=False),
    **{f"bow v{version}": textcat(p.bow(version, ngram_size=version)) for version in (1, 2, 3)},
    "bare bow": textcat(p.bow(no_output_layer=True)),
    "reduce": textcat(p.layer("TextCatReduce.v1", tok2vec=p.encoder(), exclusive_classes=True, **REDUCTIONS)),
    "attention": textcat(
        p.layer("TextCatParametricAttention.v1", tok2vec=p.encoder(), exclusive_classes=True)
    ),
    "spancat": p.spancat(),
    "singlelabel": p.spancat("spancat_singlelabel", negative_weight=0.5, allow_overlap=False),
    "own suggester": p.spancat(suggester={"@misc": "ops_plugin_tests.pairs.v1"}),
}
# Each is a call or two on the whole batch.
CHEAP = {"gelu", "noop"}


def check(device, pipes, work, vectors=None):
    expected = work(p.initialized(p.blank(pipes, vectors)))
    activate(device)
    nlp = accelerate(p.initialized(p.blank(pipes, vectors)))
    assert_close(work(nlp), expected)


@pytest.mark.parametrize("name", COMPONENTS)
def test_matches_spacy(device, name, unfused):
    # spaCy's first, last, max and n-grams refuse empty docs.
    lengths = tuple(n for n in p.LENGTHS if n or name not in ("reduce", "bow v2", "bow v3"))
    check(device, [COMPONENTS[name]], lambda nlp: (p.annotate(nlp, lengths), p.learn(nlp, lengths)))
    assert unfused <= CHEAP


def test_listeners_match_spacy(device, unfused):
    check(device, p.SHARED, lambda nlp: (p.annotate(nlp), p.annotate(nlp, [50, 60]), p.learn(nlp)))
    assert unfused <= CHEAP


def test_batches_without_tokens_or_candidates(device):
    def work(nlp):
        return [(p.annotate(nlp, lengths), p.learn(nlp, lengths)) for lengths in ([0, 0], [1, 0])]

    check(device, [*p.components()[:-1], COMPONENTS["own suggester"]], work)


def test_an_empty_doc_has_no_ngrams(device):
    activate(device)
    nlp = accelerate(p.initialized(p.blank([textcat(p.bow(ngram_size=2, no_output_layer=True))])))
    bias = nlp.get_pipe("textcat").model.get_ref("output_layer").get_param("b")
    assert list(next(nlp.pipe(["", "the dog"])).cats.values()) == bias.tolist()


def characters(vectors):
    return p.layer("CharacterEmbed.v2", width=8, rows=20, nM=2, nC=4, include_static_vectors=vectors)


EMBEDDINGS = {
    "odd width": (p.hash_embed(7), None),
    "one table": (p.hash_embed(attrs=["ORTH"]), None),
    "vectors": (p.hash_embed(vectors=True), "default"),
    "host vectors": (p.hash_embed(7, vectors=True), "default"),
    "floret": (p.hash_embed(vectors=True), "floret"),
    "host floret": (p.hash_embed(7, vectors=True), "floret"),
    "characters": (characters(False), None),
    "characters and vectors": (characters(True), "default"),
}


@pytest.mark.parametrize(("embed", "vectors"), EMBEDDINGS.values(), ids=EMBEDDINGS)
def test_embeddings_match_spacy(device, embed, vectors, unfused, monkeypatch):
    def work(nlp):
        model, docs = nlp.get_pipe("tagger").model.get_ref("tok2vec"), p.gold_docs(nlp.vocab)
        # The tables of the odd width stay on the host.
        nlp.vocab.vectors.to_ops(NumpyOps() if embed["width"] == 7 else model.ops)
        whole = host(model.predict(docs))
        with monkeypatch.context() as patch:
            patch.setattr(blocks, "SLAB_BYTES", 3000)
            cut = host(model.predict(docs))
        return whole, cut, p.learn(nlp)

    check(device, [p.tagging("tagger", p.encoder(embed))], work, vectors)
    assert not unfused


def test_embedding_dropout_takes_the_same_columns_in_both_passes(device):
    def build():
        nlp = p.blank([], "default")
        config = {"model": p.hash_embed(200, vectors=True)}
        model = spacy.registry.resolve(config)["model"].layers[0]
        docs = p.gold_docs(nlp.vocab)
        return randomize(model.initialize(X=docs)), docs

    reference, docs = build()
    clean, backprop_clean = reference.begin_update(docs)
    ops = activate(device)
    model, docs = build()
    set_dropout_rate(accelerate(model), 0.25)
    fix_random_seed(0)
    Y, backprop = model.begin_update(docs)
    mask, dY = host(Y.data).any(axis=0) / np.float32(0.75), host(gradient_for(ops, Y))
    assert all(25 < np.count_nonzero(part == 0) < 75 for part in mask.reshape(4, 200))
    assert len({part.tobytes() for part in mask.reshape(4, 200)}) == 4
    backprop(gradient_for(ops, Y))
    backprop_clean(Ragged(dY.data * mask, dY.lengths))
    assert_close([host(Y.data), gradients(model)], [clean.data * mask, gradients(reference)])


def test_negative_tags_and_get_loss(device):
    def work(nlp):
        tagger, examples = nlp.get_pipe("tagger"), p.examples(nlp)
        for token in examples[3].reference[:4]:
            token.tag_ = "!NN"
        scores = tagger.model.begin_update([example.predicted for example in examples])[0]
        return host(tagger.get_loss(examples, scores)), tagger.update(examples), gradients(tagger.model)

    check(device, [p.tagging("tagger")], work)


def test_unknown_tags_and_nan_are_refused(device):
    activate(device)
    nlp = accelerate(p.initialized(p.blank([p.tagging("tagger")])))
    examples = p.examples(nlp)
    for token in examples[0].reference:
        token.tag_ = "UNSEEN"
    with pytest.raises(KeyError, match="UNSEEN"):
        nlp.update(examples)
    nlp.get_pipe("tagger").model.get_ref("softmax").get_param("b").fill(np.nan)
    with pytest.raises(ValueError, match="E940"):
        nlp.update(p.examples(nlp))


@pytest.mark.parametrize(
    ("overwrite", "extend"), [(False, False), (True, False), (False, True), (True, True)]
)
def test_overwrite(device, overwrite, extend):
    def work(nlp):
        batches = [p.gold_docs(nlp.vocab, lengths) for lengths in (p.LENGTHS, [90, 0, 70])]
        return [[p.annotations(doc) for doc in nlp.pipe(docs)] for docs in batches]

    pipes = [p.tagging(factory, overwrite=overwrite) for factory in ("tagger", "senter")]
    pipes += [
        p.tagging("morphologizer", overwrite=overwrite, extend=extend),
        p.lemmatizer(overwrite=overwrite),
    ]
    check(device, pipes, work)


def test_docs_of_another_vocabulary(device):
    def work(nlp):
        docs = nlp.get_pipe("morphologizer").pipe([spacy.blank("en")("the cats walked in Oslo")])
        return [doc.to_array(["POS", "MORPH"]).tolist() for doc in docs]

    check(device, [p.tagging("morphologizer")], work)


@pytest.mark.parametrize("pipe", p.components(), ids=lambda pipe: pipe[0])
def test_a_seed_fixes_the_weights_with_dropout(device, pipe):
    def run(seed):
        nlp = accelerate(p.initialized(p.blank([pipe])))
        fix_random_seed(seed)
        p.train(nlp, drop=0.2)
        return nlp.get_pipe(pipe[0]).model.to_bytes()

    activate(device)
    assert run(0) == run(0) != run(1)


@pytest.mark.parametrize(
    "pipes",
    [*([pipe] for pipe in p.components()), p.SHARED, [p.tagging("tagger", p.encoder(p.hash_embed(8, True)))]],
    ids=[*(factory for factory, _ in p.components()), "listeners", "vectors"],
)
def test_device_calls_do_not_grow_with_the_docs(pipes, unfused, monkeypatch):
    # These batches stand for ones that are too large to be replayed.
    monkeypatch.setattr("ops_plugin.fusion.size_classes.MOST_ROWS", 0)

    def calls(n_docs):
        lengths = [5, 3, 0] * n_docs
        examples, docs = p.examples(nlp, lengths), [each.predicted for each in p.examples(nlp, lengths)]
        return counted(lambda: list(nlp.pipe(docs))), counted(lambda: nlp.update(examples, drop=0.1))

    activate("emulator")
    nlp = accelerate(p.initialized(p.blank(pipes, "default")))
    # A shared tok2vec takes its first step in the second update.
    calls(1)
    calls(1)
    fused = calls(2)
    assert calls(7) == fused
    assert all(counts["launches"] for counts in fused)
    assert not fused[0]["stray_launches"]
    # Each component that annotates fetches its results once. spancat first asks which spans have any.
    assert fused[0]["waits"] == sum({"tok2vec": 0, "spancat": 2}.get(factory, 1) for factory, _ in pipes)
    assert unfused <= CHEAP
