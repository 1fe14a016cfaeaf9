"""The whole command on transformer pipelines, and on a card. There it has its own process, as for a user."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from comparing import compare_as_json, no_gpu, row
from thinc.api import use_ops

__all__ = ["no_gpu"]


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def on_card(*arguments):
    return python("-X", "utf8", "-m", "ops_plugin.cli", "compare", *arguments)


@pytest.fixture
def save_transformer(tmp_path, monkeypatch, quick_subprocesses):
    """Gives a function that saves a tiny transformer with a tagger, and some texts for it."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "nlp" / "transformer")
    monkeypatch.setenv("PYTHONPATH", quick_subprocesses)
    import tiny_pipelines
    from tiny_vocabularies import plain_texts

    def save(package, lengths):
        with use_ops("numpy"):
            tiny_pipelines.load(tiny_pipelines.tagging(package)).to_disk(tmp_path / "pipeline")
        (tmp_path / "texts.txt").write_text("\n".join(plain_texts(*lengths)))
        return tmp_path / "pipeline", tmp_path / "texts.txt"

    return save


def test_a_transformer_annotates_and_trains_on_the_cpu_and_the_emulator(no_gpu, save_transformer):
    found = compare_as_json(*save_transformer("curated", [5, 20]), "--train")
    cpu, emulator = found["sides"].values()
    assert list(cpu["figures"]["component_times"]["components_us"]) == ["transformer", "tagger"]
    assert emulator["likeness"]["agreement"] == {"Tags": {"same": 25, "total": 25}}
    assert (cpu["training"]["steps"], emulator["training"]["repeats"]) == (2, True)
    assert found["not_accelerated"] == []


@pytest.mark.gpu
def test_a_cnn_on_a_card():
    output = on_card("--train")
    assert row(output, "Same weights twice")[2] == "yes"
    for name in ("Words per second", "One call, median ms", "tokenizer", "ner", "Words trained per second"):
        *figures, gain = row(output, name)
        assert [float(cell.replace(",", "")) > 0 for cell in figures] == [True] * 3
        assert gain.endswith("x")
    assert [int(cell.replace(",", "")) > 0 for cell in row(output, "Peak GPU memory, MiB")[1:3]] == [True] * 2
    for kind in ("Tags", "Arcs", "Entities"):
        assert row(output, kind)[1:] == ["100.00%"] * 2
    assert "times as fast as stock CuPy" in output


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("package", "options"),
    [("curated", ["--train"]), ("hf", ["--precision", "float16"])],
    ids=["curated", "hf"],
)
def test_a_transformer_on_a_card(save_transformer, package, options):
    found = json.loads(on_card(*save_transformer(package, range(1, 41)), "--json", "-b", 16, *options))
    assert found["compared"]["is_all"]
    assert found["not_accelerated"] == []
    for key in ("stock", "plugin"):
        side = found["sides"][key]
        tags = side["likeness"]["agreement"]["Tags"]
        # Random weights give near ties, which float16 may settle the other way.
        assert tags["total"] == 820
        assert tags["same"] >= 0.98 * 820
        assert side["figures"]["speed"]["words"] == 820
        assert 0 < side["figures"]["peak_gpu_mib"] < 1024
        assert bool(side["training"]) == ("--train" in options)


MEASURING = """
import cupy, thinc.api, torch
from ops_plugin.cli.gpu_memory import MemoryMeter

def peak_with(allocate):
    kept = allocate(64)
    allocate(512)
    meter = MemoryMeter()
    weights = allocate(16)
    allocate(256)
    meter.forget_peak()
    cupy.empty(32 * 2**20, "uint8")
    print(meter.peak_mib())

thinc.api.require_gpu()
peak_with(lambda mib: cupy.empty(mib * 2**20, "uint8"))
thinc.api.use_pytorch_for_gpu_memory()
peak_with(lambda mib: torch.empty(mib * 2**20, dtype=torch.uint8, device="cuda"))
"""


@pytest.mark.gpu
def test_peak_memory_under_each_allocator():
    assert list(map(float, python("-c", MEASURING).split())) == pytest.approx([48, 48], abs=2)
