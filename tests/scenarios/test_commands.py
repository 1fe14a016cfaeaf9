"""`spacy cuda`, and serving what it trained where the plugin is absent."""

import json
import re
from pathlib import Path

import pytest
import spacy
import srsly
from serving import ATTRIBUTES, TEXTS, annotations, finish, load, on_cpu, start
from spacy.cli._util import app
from spacy.cli.init_config import init_config
from spacy.language import Language
from spacy.tokens import DocBin
from spacy.training import Example
from thinc.api import Config, fix_random_seed
from typer.testing import CliRunner

import ops_plugin
from ops_plugin import activation
from ops_plugin.cli.sample import _ENCODER, sample_docs
from ops_plugin.fusion import optimizer
from ops_plugin.fusion.fusing import precision_of
from ops_plugin.fusion.steps import blocks

REGISTRY_CFG = Path(__file__).parents[2] / "registry.cfg"
BAG_OF_WORDS = {
    "@architectures": "spacy.TextCatBOW.v3",
    "exclusive_classes": False,
    "length": 1024,
    "ngram_size": 1,
    "no_output_layer": False,
}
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


@Language.factory("notes_batch_size")
class NotesBatchSize:
    def __init__(self, nlp, name):
        pass

    def __call__(self, doc):
        return doc

    def pipe(self, docs, batch_size):
        for doc in docs:
            doc.user_data["batch_size"] = batch_size
            yield doc


@pytest.fixture(scope="module")
def applying(tmp_path_factory):
    """Runs `apply` on a pipeline whose own batch size is 48, and returns the size that it was given."""
    folder = tmp_path_factory.mktemp("applying")
    nlp = spacy.blank("xx", config={"nlp": {"batch_size": 48}})
    nlp.add_pipe("notes_batch_size")
    nlp.to_disk(folder / "model")
    (folder / "text.txt").write_text("One text.")
    spacy.util.registry.cli.get_all()

    def run(*options, prefix=("cuda", "--device", "emulator")):
        paths = [str(folder / name) for name in ("model", "text.txt", "out.spacy")]
        result = CliRunner().invoke(app, [*prefix, "apply", "-F", *options, *paths], catch_exceptions=False)
        ops_plugin.deactivate()
        assert result.exit_code == 0, result.output
        (doc,) = DocBin(store_user_data=True).from_disk(paths[-1]).get_docs(nlp.vocab)
        return doc.user_data["batch_size"]

    return run


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("", 48),
        ("--text-key -b", 48),
        ("-b 1", 1),
        ("-b3", 3),
        ("-Fb 3", 3),
        ("--batch-size 3", 3),
        ("--batch-size=3 --", 3),
    ],
)
def test_apply_takes_the_pipelines_batch_size_unless_given_one(applying, options, size):
    assert applying(*options.split()) == size


def test_spacys_own_apply_keeps_its_batch_size(applying):
    assert (applying(), applying(prefix=())) == (48, 1)


@pytest.mark.parametrize(
    ("options", "card"),
    [("", None), ("--text-key -g1", None), ("-g2", 2), ("-Fg 2", 2), ("-g 1 --gpu-id=2 --", 2)],
)
def test_the_card_is_read_as_spacy_reads_it(applying, monkeypatch, options, card):
    asked, choose = [], activation._choose_target
    monkeypatch.setattr(activation, "_choose_target", lambda *a: asked.append(a) or choose(*a))
    applying(*options.split())
    assert asked == [("emulator", card)]


@pytest.fixture(scope="module")
def classifiers(tmp_path_factory):
    """A folder with a briefly trained model of components that have a threshold, and its corpus."""
    folder = tmp_path_factory.mktemp("classifiers")
    fix_random_seed(0)
    nlp = spacy.blank("xx")
    docs = sample_docs(nlp.vocab)[:6]
    for i, doc in enumerate(docs):
        doc.cats = {"even": float(i % 2 == 0), "early": float(i < 2)}
        doc.spans["sc"] = doc.ents
    encoder = {**_ENCODER, "depth": 1}
    nlp.add_pipe("textcat_multilabel", config={"model": BAG_OF_WORDS})
    nlp.add_pipe("spancat", config={"model": {"tok2vec": encoder}})
    examples = [Example(nlp.make_doc(doc.text), doc) for doc in docs]
    optimizer = nlp.initialize(lambda: examples)
    optimizer.learn_rate = 0.005
    for _ in range(20):
        nlp.update(examples, sgd=optimizer)
    nlp.to_disk(folder / "model")
    DocBin(docs=docs).to_disk(folder / "docs.spacy")
    return folder


@pytest.mark.parametrize(
    ("component", "score"), [("textcat_multilabel", "cats_macro_f"), ("spancat", "spans_sc_f")]
)
def test_find_threshold_gives_spacys_result(spacy_cli, classifiers, component, score):
    paths = [str(classifiers / name) for name in ("model", "docs.spacy")]
    arguments = ["find-threshold", *paths, component, "threshold", score, "-n", "4"]
    expected = CliRunner().invoke(app, arguments, catch_exceptions=False).output.partition("Threshold")[2]
    assert "Best threshold" in expected
    assert spacy_cli(*arguments).partition("Threshold")[2] == expected


def test_help_needs_no_card():
    spacy.util.registry.cli.get_all()
    result = CliRunner().invoke(app, ["cuda", "apply", "-g", "99", "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "the pipeline's own batch size" in " ".join(result.output.split())


@pytest.mark.parametrize("command", ["train", "pretrain", "evaluate", "benchmark speed", "find-threshold"])
def test_help_offers_no_card_that_is_refused(command):
    spacy.util.registry.cli.get_all()
    output = CliRunner().invoke(app, ["cuda", *command.split(), "--help"], catch_exceptions=False).output
    assert "The card's number" in " ".join(output.split())
    assert not re.search(r"-1\b", output)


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
        (["apply", "x", "--device=auto"], "goes before the command"),
        (["benchmark", "speed", "x", "-g99"], "cannot use the GPU"),
        (["train", "x", "--gpu-id=99"], "cannot use the GPU"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    spacy.util.registry.cli.get_all()
    result = CliRunner().invoke(app, ["cuda", *arguments], catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output
