"""spacy-curated-transformers: cached pieces are the ones that the encoder would give now."""

import random

import pytest
from against_stock import accelerated, check, check_own_module, contents, module_calls, on_stock, piped
from fusion.compare import assert_close
from spacy.tokens import Doc
from tiny_pipelines import alone, curated
from tiny_vocabularies import COMMON, RARE, SPACES, TEXTS, random_texts, set_vocabulary

ENCODERS = {
    "byte-BPE": curated(),
    "WordPiece": curated("Bert"),
    "SentencePiece": curated("Xlmr"),
    "characters": curated("Bert", "Char"),
}


def piece_encoder(nlp):
    return nlp.get_pipe("transformer").model.get_ref("piece_encoder")


@pytest.mark.parametrize("name", ENCODERS)
def test_a_vocabulary_that_is_loaded_replaces_the_old_one(ops, name):
    def with_other_words(nlp):
        set_vocabulary(nlp.get_pipe("transformer").model, ["Oslo", *COMMON[:2:-1]])
        return nlp.get_pipe("transformer").to_bytes()

    def work(nlp):
        before = piped()(nlp)
        nlp.get_pipe("transformer").from_bytes(other)
        return before, piped()(nlp)

    other = on_stock([ENCODERS[name]], with_other_words)
    before, after = check(ops, [ENCODERS[name]], work)
    assert before[0]["trf_data"]["rows"][0].tolist() != after[0]["trf_data"]["rows"][0].tolist()


def test_the_encoders_settings_can_change_between_calls(ops):
    def work(nlp):
        found = [piped()(nlp)]
        for name, value in [("lowercase", True), ("strip_accents", True), ("bos_piece", "[MASK]")]:
            piece_encoder(nlp).attrs[name] = value
            found.append(piped()(nlp))
        return found

    check(ops, [ENCODERS["WordPiece"]], work)


def test_the_space_before_a_word_counts_but_not_across_docs(ops):
    def work(nlp):
        spaces = [[True, True, True], [False, True, False], [True, False, True]]
        docs = [Doc(nlp.vocab, words=["cat"] * 3, spaces=each) for each in spaces]
        return piped([*docs, "cat \ncat\n cat  cat"])(nlp)

    docs = check(ops, alone("curated"), work)
    assert [doc["trf_data"]["lengths"][0][2] for doc in docs[:3]] == [[3, 1, 1], [3, 3, 1], [3, 1, 3]]


def test_memory_zones(ops):
    def work(nlp):
        found = []
        for seed in (0, 1, 0):
            with nlp.memory_zone():
                found.append(piped([*random_texts(9, 5, seed=seed), f"zone{seed} word"])(nlp))
        assert "zone0" not in nlp.vocab.strings
        return found, piped(["word zone1 zone0"])(nlp)

    check(ops, alone("curated"), work)


def test_a_piece_with_the_padding_id_is_masked_as_on_stock(ops):
    def work(nlp):
        return piped([TEXTS[0], Doc(nlp.vocab, words=["the", "[PAD]", "cat"])])(nlp)

    check_own_module(ops, [curated("Bert", "Wordpiece")], work)


def test_only_the_batch_with_the_padding_id_is_left_to_stock(ops):
    """An unknown piece has the id 0, which is also the padding of ALBERT as it is published."""
    pipes, texts = [curated("Albert", padding_idx=0)], ["the cat", "the 🙂 cat", "the cat"]
    expected = on_stock(pipes, piped(texts, batch_size=1))
    with accelerated(ops, pipes) as nlp:
        for text, wanted in zip(texts, expected, strict=True):
            with module_calls() as calls:
                assert_close(contents(nlp(text)), wanted)
            assert bool(calls) == ("🙂" in text)


def test_words_that_are_encoded_together_get_their_own_pieces(ops):
    rng = random.Random(0)
    parts = [*COMMON, *RARE, *SPACES, "'s", "'", "s", "Ċ", "\u200b", "\x1f"]

    def doc_of(nlp, seed):
        rng.seed(seed)
        words = ["".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(30)]
        return Doc(nlp.vocab, words, [rng.random() < 0.5 for _ in words])

    check(ops, alone("curated"), lambda nlp: piped([doc_of(nlp, seed) for seed in range(5)])(nlp))
