"""`spacy pretrain` reads spaCy's examples, draws its masks, and finds its losses and gradients."""

import random

import numpy as np
import pytest
import spacy
import srsly
from corpora import WORDS, blank, random_doc, stock_and_fast, view, view_doc
from fusion import pipelines as p
from fusion.compare import assert_close, counted, gradients, host, randomize
from spacy.cli.init_config import init_config
from spacy.ml.models import multi_task
from spacy.tokens import Doc
from spacy.training import JsonlCorpus, pretrain
from thinc.api import fix_random_seed, get_current_ops

import ops_plugin

HEAD = {"maxout_pieces": 3, "hidden_size": 12}
CHARACTERS = p.layer("PretrainCharacters.v1", n_characters=4, **HEAD)
COSINE, L2 = (p.layer("PretrainVectors.v1", loss=loss, **HEAD) for loss in ("cosine", "L2"))
# Each with the mode of its vectors.
OBJECTIVES = {
    "characters": (CHARACTERS, None),
    "one character": (CHARACTERS | {"n_characters": 1}, None),
    "eleven characters": (CHARACTERS | {"n_characters": 11}, None),
    "cosine": (COSINE, "default"),
    "L2": (L2, "default"),
    "cosine, floret": (COSINE, "floret"),
    "L2, floret": (L2, "floret"),
}


def write_texts(path, seed, n_texts=30):
    rng, words = random.Random(seed), [*WORDS, *(row[0] for row in p.WORDS), "日本語の単語"]
    texts = [" ".join(rng.choices(words, k=rng.randrange(12))) for _ in range(n_texts)]
    srsly.write_jsonl(path, [{"text": text} for text in texts])
    return path


@pytest.mark.parametrize("limits", [(0, 0), (3, 0), (0, 1), (5, 9), (-1, -1)], ids=str)
@pytest.mark.parametrize("has_own_vocab", [False, True])
def test_examples_are_spacys(active, tmp_path, limits, has_own_vocab):
    for seed in range(2):
        write_texts(tmp_path / f"{seed}.jsonl", seed)
    corpus, seen = JsonlCorpus(tmp_path, min_length=limits[0], max_length=limits[1]), []
    for nlp in stock_and_fast():
        if has_own_vocab:
            nlp.tokenizer = blank().tokenizer
        seen.append((view(corpus(nlp)), set(nlp.vocab.strings), len(nlp.vocab)))
    assert seen[0][0] and seen[0] == seen[1]


@pytest.mark.parametrize("line", ["{", '{"words": []}', '{"text": null}'])
def test_a_faulty_line_gives_spacys_error_at_the_same_example(active, tmp_path, line):
    path, seen = write_texts(tmp_path / "texts.jsonl", 0, 3), []
    path.write_text(f"{path.read_text('utf8')}{line}\n", "utf8")
    for nlp in stock_and_fast():
        examples = []
        with pytest.raises((ValueError, KeyError, TypeError)) as raised:
            examples.extend(JsonlCorpus(path)(nlp))
        seen.append((len(examples), repr(raised.value)))
    assert seen[0] == seen[1]


def masked(seed, rate):
    rng, vocab = random.Random(seed), blank().vocab
    docs = [random_doc(rng, vocab) for _ in range(30)]
    before, random_words = list(map(view_doc, docs)), multi_task._RandomWords(vocab)
    fix_random_seed(seed)
    batches = [multi_task._apply_mask(batch, random_words, mask_prob=rate) for batch in (docs, [], docs[:9])]
    assert list(map(view_doc, docs)) == before
    return [(mask.tolist(), list(map(view_doc, docs))) for mask, docs in batches], np.random.random()


@pytest.mark.parametrize("seed, rate", list(enumerate([0, 0.15, 0.15, 0.5, 1])))
def test_a_seed_gives_spacys_masks_and_leaves_the_same_generator(seed, rate):
    expected = masked(seed, rate)
    ops_plugin.activate("emulator")
    try:
        assert masked(seed, rate) == expected
    finally:
        ops_plugin.deactivate()


def config_for(folder, name, dropout=0.0):
    objective, mode = OBJECTIVES[name]
    config = init_config(lang="xx", pipeline=["tagger"], pretraining=True, silent=True)
    config["nlp"]["tokenizer"] = {"@tokenizers": "tests.few_cases"}
    config["components"]["tok2vec"]["model"] = p.encoder()
    config["components"]["tagger"]["model"]["tok2vec"] = p.LISTENER
    config["paths"]["raw_text"] = str(write_texts(folder / "texts.jsonl", 0))
    if mode:
        source = blank()
        p.add_vectors(source, mode)
        source.to_disk(folder / "vectors")
        config["paths"]["vectors"] = str(folder / "vectors")
    settings = config["pretraining"]
    settings.update(objective=objective, dropout=dropout, max_epochs=2)
    # With the usual eps, Adam would blow the rounding errors of tiny gradients up to whole steps.
    settings["batcher"]["size"], settings["optimizer"]["eps"] = 100, 0.01
    return config.interpolate()


def model_and_docs(config):
    nlp = spacy.util.load_model_from_config(config)
    model = pretrain.create_pretraining_model(nlp, spacy.registry.resolve(config["pretraining"]))
    docs = pretrain.ensure_docs(JsonlCorpus(config["paths"]["raw_text"])(nlp))
    return randomize(model), docs


def learn(model, docs):
    fix_random_seed(0)
    guesses, backprop = model.begin_update(docs)
    loss, d_guesses = model.attrs["loss"](model.ops, docs, guesses)
    results = {"guesses": host(guesses), "loss": float(loss), "d_guesses": host(d_guesses)}
    backprop(d_guesses)
    return results | gradients(model)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_loss_and_gradients_are_spacys(device, tmp_path, name):
    config = config_for(tmp_path, name)
    expected = learn(*model_and_docs(config))
    ops_plugin.install(device)
    assert_close(learn(*model_and_docs(config)), expected)


@pytest.mark.parametrize("name", ["characters", "cosine", "L2, floret"])
def test_a_step_waits_once_and_leaves_only_the_mask_to_the_array_library(tmp_path, name):
    config = config_for(tmp_path, name, dropout=0.2)
    ops_plugin.install("emulator")
    try:
        (model, docs), optimizer = model_and_docs(config), p.optimizer()
        counts = counted(lambda: pretrain.make_update(model, docs, optimizer, model.attrs["loss"]))
    finally:
        ops_plugin.deactivate()
    assert (counts["waits"], counts["stray_launches"]) == (1, 2)


def test_a_subclass_of_doc_spells_its_own_words(device, tmp_path):
    class Mute(Doc):
        def to_utf8_array(self, nr_char):
            return np.zeros((len(self), nr_char), "uint8")

    def outcome():
        model, docs = model_and_docs(config)
        return learn(model, [Mute(docs[0].vocab, ["the", "cats"])])

    config = config_for(tmp_path, "characters")
    expected = outcome()
    ops_plugin.install(device)
    assert_close(outcome(), expected)


def files_of(config, folder):
    folder.mkdir()
    pretrain.pretrain(config, folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def contents(files):
    log = [srsly.json_loads(line) for line in files["log.jsonl"].splitlines()]
    return log, {name: srsly.msgpack_loads(files[name]) for name in files.keys() - {"log.jsonl"}}


@pytest.mark.parametrize("name", ["characters", "cosine"])
def test_the_files_are_spacys(device, tmp_path, name):
    config = config_for(tmp_path, name)
    expected = files_of(config, tmp_path / "stock")
    ops_plugin.install(device)
    assert_close(contents(files_of(config, tmp_path / "fast")), contents(expected))


def test_with_dropout_the_hooks_of_a_config_write_the_same_bytes_as_install(device, tmp_path):
    config = config_for(tmp_path, "characters", dropout=0.2)
    ops_plugin.install(device)
    ops, expected = get_current_ops(), files_of(config, tmp_path / "installed")
    ops_plugin.deactivate()
    config["nlp"]["before_creation"] = {"@callbacks": "ops_plugin.activate.v1", "device": device}
    config["nlp"]["after_pipeline_creation"] = {"@callbacks": "ops_plugin.accelerate.v1"}
    assert files_of(config, tmp_path / "hooked") == expected
    assert get_current_ops().name == ops.name
