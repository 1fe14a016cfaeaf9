"""Fused character embeddings give the vectors and gradients that spaCy gives on the CPU."""

import random

import pytest
from fusion import pipelines as p
from fusion.compare import assert_close, counted, gradient_for, gradients, host, randomize
from spacy.ml._character_embed import CharacterEmbed
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import fix_random_seed

from ops_plugin import accelerate, activate

# These take from one to four bytes. There are so few that a doc repeats most of them in each slot.
LETTERS = "ab \0é語😀"
# spaCy keeps some strings as symbols, whose keys are not hashes.
SYMBOLS = ["ORTH", "nsubj"]


def random_docs(seed, share_vocab):
    rng, shared, docs = random.Random(seed), Vocab(), []
    for n in rng.sample([0, 0, 1, 2, 9, 60], 6):
        words = ["".join(rng.choices(LETTERS, k=rng.randint(1, 9))) for _ in range(n)]
        docs.append(Doc(shared if share_vocab else Vocab(), rng.choices(words + SYMBOLS, k=n)))
    return docs


def exercise(model, batches):
    """The gradients of all the batches add up."""
    outputs = []
    for docs in batches:
        Y, backprop = model.begin_update(docs)
        outputs += [host(model.predict(docs)), host(Y), backprop(gradient_for(model.ops, Y))]
    return outputs, gradients(model)


def build(nM=4, nC=4):
    return randomize(CharacterEmbed(nM, nC).initialize())


@pytest.mark.parametrize(("nM", "nC"), [(4, 8), (3, 5), (2, 1), (4, 40)])
@pytest.mark.parametrize("share_vocab", [True, False])
def test_random_words_match_spacy(device, nM, nC, share_vocab, unfused):
    batches = [random_docs(seed, share_vocab) for seed in range(3)] + [[Doc(Vocab(), ["a"])]]
    expected = exercise(build(nM, nC), batches)
    activate(device)
    assert_close(exercise(accelerate(build(nM, nC)), batches), expected)
    assert not unfused


class Masked(Doc):
    def to_utf8_array(self, nr_char=-1):
        return super().to_utf8_array(nr_char) // 2


@pytest.mark.parametrize(
    "docs", [[], [Doc(Vocab())], [Masked(Vocab(), ["the", "dog"])]], ids=["none", "empty", "subclass"]
)
def test_other_batches_are_left_to_spacy(device, docs):
    expected = build().predict(docs)
    activate(device)
    assert_close(host(accelerate(build()).predict(docs)), expected)


def tagger(vectors):
    embed = p.layer("CharacterEmbed.v2", width=8, rows=20, nM=2, nC=4, include_static_vectors=vectors)
    return accelerate(p.initialized(p.blank([p.tagging("tagger", p.encoder(embed))], "default")))


def test_a_seed_fixes_the_weights(device):
    def run(seed):
        nlp = tagger(vectors=True)
        fix_random_seed(seed)
        p.train(nlp, lengths=[80, 0, 50], drop=0.2)
        return nlp.get_pipe("tagger").model.to_bytes()

    activate(device)
    assert run(0) == run(0) != run(1)


@pytest.mark.parametrize("vectors", [False, True])
def test_device_calls_do_not_grow_with_the_docs(vectors, unfused):
    def calls(n_docs):
        examples = p.examples(nlp, [5, 3, 0] * n_docs)
        docs = [example.predicted.copy() for example in examples]
        return counted(lambda: list(nlp.pipe(docs))), counted(lambda: nlp.update(examples, drop=0.1))

    activate("emulator")
    nlp = tagger(vectors)
    calls(1)
    annotating, training = calls(2)
    assert calls(7) == (annotating, training)
    assert annotating["waits"] == training["waits"] == 1
    assert not annotating["stray_launches"] and not unfused
