"""`spacy cuda`, and serving what it trained where the plugin is absent."""

import json
from pathlib import Path

import pytest
import spacy
import srsly
from serving import ATTRIBUTES, TEXTS, annotations, finish, load, on_cpu, start
from spacy.cli._util import app
from spacy.cli.init_config import init_config
from spacy.tokens import DocBin
from thinc.api import Config
from typer.testing import CliRunner

import ops_plugin
from ops_plugin.cli.sample import sample_docs
from ops_plugin.fusion import optimizer
from ops_plugin.fusion.registry import precision_of
from ops_plugin.fusion.steps import blocks

REGISTRY_CFG = Path(__file__).parents[2] / "registry.cfg"
# None in sys.modules makes an import fail, and entry points are hidden as an uninstall would hide them.
ELSEWHERE = f"""
    import importlib.metadata, json, sys
    sys.modules.update(ops_plugin=None, cupy=None)
    found = importlib.metadata.Distribution.entry_points.fget
    importlib.metadata.Distribution.entry_points = property(
        lambda d: importlib.metadata.EntryPoints(() if d.name == "thinc-cuda-ops" else found(d))
    )
    import spacy
    print(json.dumps([doc.to_array({ATTRIBUTES}).tolist() for doc in spacy.load(sys.argv[1]).pipe({TEXTS})]))
"""


@pytest.fixture
def spacy_cli(device, monkeypatch):
    """Runs a command, and returns its output once it has seen fused blocks run on the device."""
    spacy.util.registry.cli.get_all()
    devices, finish_block = [], blocks.finish_block
    monkeypatch.setattr(
        blocks, "finish_block", lambda *a: devices.append(type(a[0]).__name__) or finish_block(*a)
    )

    def run(*arguments, plain=False):
        prefix = [] if plain else ["cuda", "--device", device]
        result = CliRunner().invoke(app, [*prefix, *map(str, arguments)], catch_exceptions=False)
        ops_plugin.deactivate()
        assert result.exit_code == 0, result.output
        assert set(devices) - {"Recorder"} == {"Card" if device == "gpu" else "Emulator"}
        return result.output

    return run


@pytest.fixture
def corpus(tmp_path):
    DocBin(docs=sample_docs(spacy.blank("en").vocab)).to_disk(tmp_path / "docs.spacy")
    srsly.write_jsonl(tmp_path / "texts.jsonl", [{"text": text} for text in TEXTS])
    return tmp_path / "docs.spacy"


@pytest.fixture
def config(corpus):
    config = init_config(lang="en", pipeline=["tagger", "ner"], pretraining=True, silent=True)
    config["components"]["tok2vec"]["model"]["encode"].update(width=32, depth=1)
    config["paths"].update(train=str(corpus), dev=str(corpus), raw_text=str(corpus.with_name("texts.jsonl")))
    config["training"].update(max_steps=4, eval_frequency=4)
    config["pretraining"]["max_epochs"] = 1
    return config


@pytest.mark.parametrize("route", ["spacy cuda", "registry.cfg"])
def test_train_here_and_serve_there(spacy_cli, device, config, tmp_path, route):
    if route == "registry.cfg":
        for section, settings in Config().from_str(f"[nlp]\n[training]\n{REGISTRY_CFG.read_text()}").items():
            config[section].update(settings)
        config["nlp"]["before_creation"]["device"] = device
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    spacy_cli(
        "train",
        tmp_path / "config.cfg",
        "-o",
        tmp_path,
        "--training.dropout",
        0.2,
        plain=route != "spacy cuda",
    )
    trained = tmp_path / "model-best"
    assert "ops_plugin" not in (trained / "config.cfg").read_text()
    assert json.loads(finish(start(tmp_path, ELSEWHERE, trained))[0]) == annotations(
        load(trained, device).pipe(TEXTS)
    )


@pytest.mark.parametrize(
    ("options", "precision"),
    [([], "float16"), (["--precision", "float32"], "float32"), (["--precision", "bfloat16"], "bfloat16")],
)
def test_the_command_and_a_configs_hooks(spacy_cli, config, tmp_path, monkeypatch, options, precision):
    config["nlp"]["before_creation"] = {"@callbacks": "ops_plugin.activate.v1", "gpu_id": 99}
    config["nlp"]["after_pipeline_creation"] = {
        "@callbacks": "ops_plugin.accelerate.v1",
        "precision": "float16",
    }
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    chosen, step = set(), optimizer.finish_update
    monkeypatch.setattr(
        optimizer, "finish_update", lambda m, sgd: chosen.add(precision_of([m])) or step(m, sgd)
    )
    seen, forward = set(), blocks.Product.forward
    monkeypatch.setattr(blocks.Product, "forward", lambda own, *a: seen.add(own.tf32) or forward(own, *a))
    spacy_cli(*options, "train", tmp_path / "config.cfg", "-g", 0)
    assert (chosen, seen) == ({precision}, {precision != "float32"})


def test_pretrain(spacy_cli, config, tmp_path):
    config.to_disk(tmp_path / "config.cfg", interpolate=False)
    spacy_cli("pretrain", tmp_path / "config.cfg", tmp_path / "out")
    assert (tmp_path / "out" / "model0.bin").stat().st_size > 100_000


@pytest.mark.parametrize("command", [["evaluate"], ["benchmark", "accuracy"]], ids=" ".join)
def test_evaluate(spacy_cli, trained_folder, corpus, tmp_path, command):
    expected = spacy.cli.evaluate(trained_folder, corpus)
    spacy_cli(*command, trained_folder, corpus, "--output", tmp_path / "scores.json")
    scores = srsly.read_json(tmp_path / "scores.json")
    assert [scores[name] for name in ("tag_acc", "dep_las", "ents_f")] == [
        expected[name] for name in ("tag_acc", "dep_las", "ents_f")
    ]


def test_apply(spacy_cli, trained_folder, corpus, tmp_path):
    spacy_cli("apply", trained_folder, corpus.with_name("texts.jsonl"), tmp_path / "out.spacy")
    docs = DocBin().from_disk(tmp_path / "out.spacy").get_docs(spacy.blank("en").vocab)
    assert annotations(docs) == on_cpu(trained_folder)


def test_benchmark_speed(spacy_cli, trained_folder, corpus):
    assert "words/s" in spacy_cli(
        "benchmark", "speed", trained_folder, corpus, "--batches", 30, "-b", 2, "-w", 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["download", "x"], "choose one of"),
        (["--precision", "half", "train", "x"], "precision must be"),
        (["--device", "tpu", "train", "x"], "device must be"),
        (["train", "x", "--gpu-id", "-1"], "must be a card's number"),
        (["train", "x", "--precision", "tf32"], "goes before the command"),
        (["train", "x", "--gpu-id=99"], "cannot use the GPU"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    spacy.util.registry.cli.get_all()
    result = CliRunner().invoke(app, ["cuda", *arguments], catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output
