"""floret vectors are spaCy's, whatever the words and the settings."""

from random import Random
from unittest import mock

import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, host, noise, randomize
from spacy.ml.staticvectors import StaticVectors
from spacy.tokens import Doc
from spacy.vectors import Vectors
from thinc.api import get_current_ops

from ops_plugin import accelerate, activate, explain
from ops_plugin.fusion.steps import blocks
from ops_plugin.nlp.layers import vector_lookup

# UTF-8 takes one to four bytes for these.
LETTERS = "ab\0 äж한語😀"


def random_settings(rng):
    shortest = rng.randint(0, 5)
    return {
        **{"minn": shortest, "maxn": shortest + rng.randint(0, 3), "attr": rng.choice(["ORTH", "LEMMA"])},
        **{"hash_count": rng.randint(1, 4), "hash_seed": rng.choice([0, 2166136261])},
        **{"bow": rng.choice(["<", "", "«("]), "eow": rng.choice([">", "", "»"])},
    }


@pytest.mark.parametrize("seed", range(12))
def test_vectors_are_spacys(device, seed, unfused):
    def vectors(prepare):
        rng, vocab = Random(seed), p.blank([]).vocab
        table = get_current_ops().asarray(noise(97, rng.choice([4, 5])))
        vocab.vectors = Vectors(data=table, mode="floret", **random_settings(rng))
        words = ["".join(rng.choices(LETTERS, k=length)) for length in range(1, 25)]
        docs = [
            Doc(vocab, rng.choices(words, k=n), lemmas=rng.choices(["", *words], k=n))
            for n in (3, 0, rng.choice([30, 200]))
        ]
        model = randomize(StaticVectors(6).initialize(X=docs))
        return host(prepare(model).predict(docs).data)

    expected = vectors(lambda model: model)
    activate(device)
    assert_close(vectors(accelerate), expected)
    assert not unfused


def two_encoders():
    pipes = [p.tagging(name, p.encoder(p.hash_embed(vectors=True))) for name in ("tagger", "morphologizer")]
    return p.initialized(p.blank(pipes, "floret"))


def test_encoders_share_the_words_and_keep_none_from_a_memory_zone(device, monkeypatch):
    def work(nlp):
        found = []
        for text in ("uusi sana", "sana uusi kieli"):
            with nlp.memory_zone():
                found += map(p.annotations, nlp.pipe([text] * 600))
        return found

    expected = work(two_encoders())
    activate(device)
    nlp = two_encoders()
    nlp.vocab.vectors.to_ops(get_current_ops())
    monkeypatch.setattr(blocks, "SLAB_BYTES", 100_000)
    with mock.patch.object(vector_lookup, "offsets_of", wraps=vector_lookup.offsets_of) as spelling:
        assert_close(work(accelerate(nlp)), expected)
    assert [len(call.args[0]) for call in spelling.call_args_list] == [2, 3]


def test_explain_says_where_the_words_are_hashed(device):
    ops = activate(device)
    nlp = two_encoders()
    assert "\nvectors:" not in explain(nlp)
    nlp.vocab.vectors.to_ops(ops)
    assert "vectors: floret's n-grams are hashed and averaged in a kernel" in explain(accelerate(nlp))
    nlp.vocab.vectors.data = noise(6, 5).astype("float64")
    assert "vectors: looked up on the host, since their table is not float32 on the device" in explain(nlp)
