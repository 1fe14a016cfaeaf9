"""spaCy, switched to the plugin by config alone."""

from pathlib import Path

import pytest
import spacy
from spacy.cli.init_config import init_config
from spacy.cli.train import train
from spacy.language import Language
from spacy.tokens import DocBin
from thinc.api import NumpyOps

import ops_plugin
from ops_plugin import CudaOps, callbacks, deactivate
from ops_plugin.cli.sample import sample_docs
from ops_plugin.emulator_ops import EmulatorOps
from ops_plugin.fusion.steps import blocks

REGISTRY_CFG = Path(__file__).parents[1] / "registry.cfg"
CONFIG_PROPERTY = Language.config

pytestmark = pytest.mark.usefixtures("on_cpu")


def hook(device):
    return {"@callbacks": "ops_plugin.activate.v1", "device": device}


def backends(nlp):
    return {type(node.ops) for _, pipe in nlp.pipeline for node in pipe.model.walk()}


@pytest.mark.parametrize(
    ("device", "backend"), [("emulator", EmulatorOps), pytest.param("gpu", CudaOps, marks=pytest.mark.gpu)]
)
def test_spacy_trains_with_registry_cfg(device, backend, tmp_path, monkeypatch):
    docs = sample_docs(spacy.blank("en").vocab)[:6]
    DocBin(docs=docs).to_disk(tmp_path / "sample.spacy")
    stock = init_config(lang="en", pipeline=["tagger"], optimize="efficiency").to_str()
    for hook_name in ("before_creation", "after_pipeline_creation", "before_to_disk"):
        stock = stock.replace(f"{hook_name} = null\n", "")
    pasted = stock + "\n\n" + REGISTRY_CFG.read_text()
    (tmp_path / "config.cfg").write_text(pasted)

    backward_passes = []
    backprop_block = blocks.backprop_block

    def counting(*args):
        backward_passes.append(1)
        return backprop_block(*args)

    monkeypatch.setattr(blocks, "backprop_block", counting)
    overrides = {
        "paths.train": str(tmp_path / "sample.spacy"),
        "paths.dev": str(tmp_path / "sample.spacy"),
        "nlp.before_creation.device": device,
        "components.tok2vec.model.encode.width": 32,
        "components.tok2vec.model.encode.depth": 1,
        "training.optimizer.learn_rate": 0.01,
        "training.max_steps": 30,
        "training.eval_frequency": 30,
    }
    train(tmp_path / "config.cfg", tmp_path, overrides=overrides)
    assert len(backward_passes) >= 30
    deactivate()

    gold = [[token.tag_ for token in doc] for doc in docs]
    for config, expected in [({}, NumpyOps), ({"nlp.before_creation": hook(device)}, backend)]:
        nlp = spacy.load(tmp_path / "model-last", config=config)
        assert backends(nlp) == {expected}
        assert [[token.tag_ for token in nlp(doc.text)] for doc in docs] == gold


def test_the_hook_can_be_added_when_loading(tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("tagger").add_label("NN")
    nlp.initialize()
    nlp.to_disk(tmp_path)
    assert backends(spacy.load(tmp_path, config={"nlp.before_creation": hook("emulator")})) == {EmulatorOps}
    deactivate()
    assert Language.config is CONFIG_PROPERTY


def test_the_hook_in_the_wrong_block_is_refused():
    with pytest.raises(ValueError, match=r"belongs in \[nlp.before_creation\]"):
        spacy.blank("en", config={"nlp": {"after_creation": hook("emulator")}})


@pytest.mark.parametrize(
    ("block", "precision", "message"),
    [
        ("before_creation", "float32", r"belongs in \[nlp.after_pipeline_creation\]"),
        ("after_pipeline_creation", "half", "precision must be one of"),
    ],
)
def test_a_bad_accelerate_hook_is_refused(block, precision, message):
    accelerate = {"@callbacks": "ops_plugin.accelerate.v1", "precision": precision}
    with pytest.raises(ValueError, match=message):
        spacy.blank("en", config={"nlp": {block: accelerate}})


@pytest.mark.parametrize(
    ("device_type", "allocator", "expected"),
    [("gpu", "pytorch", ["pytorch"]), ("gpu", None, []), ("cpu", "pytorch", [])],
)
def test_the_allocator_is_applied_on_a_gpu_only(device_type, allocator, expected, monkeypatch):
    applied = []
    monkeypatch.setattr(callbacks, "set_gpu_allocator", applied.append)
    monkeypatch.setattr(ops_plugin.activate("emulator"), "device_type", device_type)
    config = {"nlp": {"before_creation": hook("emulator")}, "system": {"gpu_allocator": allocator}}
    spacy.blank("en", config=config)
    assert applied == expected


@pytest.mark.gpu
def test_arrays_come_from_pytorch_when_the_config_says_so():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    spacy.blank(
        "en", config={"nlp": {"before_creation": hook("gpu")}, "system": {"gpu_allocator": "pytorch"}}
    )
    before = torch.cuda.memory_allocated()
    array = CudaOps().alloc1f(1 << 22)
    assert torch.cuda.memory_allocated() - before >= array.nbytes
