"""The `spacy train` command, with the blocks of registry.cfg."""

import os
import subprocess
import sys
from pathlib import Path

import spacy
from fusion import pipelines as p
from spacy.tokens import DocBin
from thinc.api import Config

from ops_plugin import explain

REGISTRY_CFG = Path(__file__).parents[3] / "registry.cfg"


def test_fresh_processes_write_the_same_weights(device, tmp_path):
    nlp, corpus = p.blank(p.SHARED), tmp_path / "corpus.spacy"
    DocBin(docs=p.gold_docs(nlp.vocab, [9, 4, 20, 1, 12, 7])).to_disk(corpus)
    config = Config().from_str(nlp.config.to_str(), interpolate=False)
    # The hooks stay in the saved pipeline, where loading it shows that they took effect.
    config["nlp"].update(Config().from_str("[nlp]\n[training]\n" + REGISTRY_CFG.read_text())["nlp"])
    config["nlp"]["before_creation"]["device"] = device
    config["paths"].update(train=str(corpus), dev=str(corpus))
    config["training"].update(max_steps=4, eval_frequency=2, dropout=0.2)
    config["training"]["optimizer"]["use_averages"] = True
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    saved = []
    for hash_seed in "12":
        command = sys.executable, "-m", "spacy", "train", tmp_path / "config.cfg", "-o", tmp_path / hash_seed
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, check=True)
        folder = tmp_path / hash_seed / "model-last"
        saved.append({name: (folder / name / "model").read_bytes() for name in nlp.pipe_names})
    assert [name for name in nlp.pipe_names if saved[0][name] != saved[1][name]] == []
    trained = spacy.load(folder)
    assert explain(trained).count("works on whole batches") == len(nlp.pipe_names)
    # It starts at zero.
    assert trained.get_pipe("tagger").model.get_ref("softmax").get_param("W").any()
