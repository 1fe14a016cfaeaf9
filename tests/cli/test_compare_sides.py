"""The sides on a card. The CPU stands in for stock CuPy, the emulator for the card, and numbers for pools."""

import json
import re
import weakref
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from comparing import pipeline, row, texts
from spacy.language import Language
from thinc import compat
from thinc.api import get_current_ops
from thinc.backends import context_pools

from ops_plugin import activate
from ops_plugin.cli import printing, results, sides, trial
from ops_plugin.cli.compare import run_comparison
from ops_plugin.cli.gpu_memory import MemoryMeter
from ops_plugin.cli.options import Options
from ops_plugin.device.cuda import gpu
from ops_plugin.nlp.layers.characters import known_slots

__all__ = ["pipeline", "texts"]

MIB = 2**20


class Pool:
    """As CuPy's, it keeps idle blocks. It cannot give back the idle part of a block that is in use."""

    def __init__(self, used=0, idle=0, idle_in_used_blocks=0):
        self.used, self.idle, self.stuck = used, idle, idle_in_used_blocks

    def used_bytes(self):
        return self.used * MIB

    def free_bytes(self):
        return (self.idle + self.stuck) * MIB

    def total_bytes(self):
        return self.used_bytes() + self.free_bytes()

    def free_all_blocks(self):
        self.idle = 0


@pytest.fixture
def pool(monkeypatch):
    pool = Pool(used=7, idle=900)
    monkeypatch.setattr(compat, "cupy", SimpleNamespace(get_default_memory_pool=lambda: pool))
    monkeypatch.setattr(compat, "has_torch", False)
    token = context_pools.set({})
    yield pool
    context_pools.reset(token)


def test_memory_leaves_out_other_copies_and_the_peak_of_loading(pool):
    meter = MemoryMeter()
    pool.used, pool.idle = pool.used + 20, 500
    meter.forget_peak()
    pool.idle += 100
    assert meter.peak_mib() == 120


def test_memory_counts_the_pool_within_pytorch_once(pool, monkeypatch):
    inner = context_pools.get()["pytorch"] = Pool(used=1, idle=800, idle_in_used_blocks=9)
    state = SimpleNamespace(tensors=32, peak=5000 * MIB)

    def allocated():
        return state.tensors * MIB + inner.total_bytes()

    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        empty_cache=lambda: None,
        memory_allocated=allocated,
        max_memory_allocated=lambda: max(state.peak, allocated()),
        reset_peak_memory_stats=lambda: vars(state).update(peak=0),
    )
    monkeypatch.setattr(compat, "has_torch", True)
    monkeypatch.setattr(compat, "torch", SimpleNamespace(cuda=cuda))
    meter = MemoryMeter()
    state.tensors += 400
    meter.forget_peak()
    inner.used, inner.stuck = inner.used + 50, 0
    assert meter.peak_mib() == 450


@pytest.fixture
def card(pool, monkeypatch):
    """Notes the cards that thinc is put on."""
    required = []
    monkeypatch.setattr(gpu, "problem", lambda gpu_id=None: None)
    monkeypatch.setattr(gpu, "card_name", lambda: "Fake card")
    monkeypatch.setattr(gpu, "current_card", lambda: 3)
    monkeypatch.setattr(gpu, "synchronize", lambda: None)
    monkeypatch.setattr(sides, "require_gpu", required.append)
    monkeypatch.setattr(sides, "activate", lambda device: activate({"gpu": "emulator"}[device]))
    return required


def run_on_card(pipeline, texts, **changes):
    usual = dict(code=None, field=None, max_words=1000, cpu_seconds=30, batch_size=None, precision="float32")
    return run_comparison(Options(pipeline, texts, **usual | {"with_training": False} | changes))


def test_the_tables_and_the_json_tell_one_result(card, pipeline, texts, capsys, monkeypatch):
    monkeypatch.setattr(printing, "FEWEST_TIMED_WORDS", 5)
    comparison = run_on_card(pipeline, texts, with_training=True, cpu_seconds=0)
    printing.print_json(comparison)
    found = json.loads(capsys.readouterr().out)
    printing.print_report(comparison)
    output = capsys.readouterr().out

    assert found == asdict(comparison)
    assert set(card) == {3}
    assert list(found["sides"]) == ["cpu", "stock", "plugin"]
    figures = [side["figures"] for side in found["sides"].values()]
    cpu, stock, plugin = speeds = [each["speed"]["words_per_second"] for each in figures]
    assert found["speed_up"] == {"cpu": plugin / cpu, "stock": plugin / stock}
    assert row(output, "Words per second") == [*(f"{s:,.0f}" for s in speeds), f"{plugin / stock:.1f}x"]
    assert output.startswith(f"In nlp.pipe, the plugin is {plugin / stock:.1f} times as fast as stock CuPy")
    times = [each["component_times"]["components_us"]["tagger"] for each in figures]
    assert row(output, "tagger") == [*(f"{time:,.2f}" for time in times), f"{times[1] / times[2]:.1f}x"]
    assert row(output, "Peak GPU memory, MiB") == ["", "0", "0", ""]
    assert row(output, "Calls timed") == ["2", "2", "2", ""]
    assert row(output, "Tags") == ["5", "100.00%", "100.00%"]
    assert row(output, "Steps") == ["2", "12", "12", ""]
    assert max(len(line) for line in output.splitlines() if "│" in line) <= 80

    for side in comparison.sides.values():
        side.figures.component_times.components_us["\x1b\x07:smile:"] = 1.0
    printing.print_report(comparison)
    assert "│ \\x1b\\x07:smile: " in capsys.readouterr().out


def test_a_few_words_get_a_verdict_and_no_speeds(card, pipeline, texts, capsys):
    printing.print_report(run_on_card(pipeline, texts))
    output = capsys.readouterr().out
    too_few, agreement, *_ = output.splitlines()
    assert too_few.startswith("5 words are too few to time. For speeds, give at least 5,000")
    assert agreement == "The plugin's annotations are the same as the CPU's on 2 of 2 texts."
    assert "times as fast" not in output and "per second" not in output


def test_a_card_times_all_the_texts_on_a_copy_that_has_seen_none(card, pipeline, texts, monkeypatch):
    texts.write_text("".join(f"{'x' * 497}{i:03}\n" for i in range(5)))
    seen, timed, make_doc = weakref.WeakKeyDictionary(), [], Language.make_doc

    def noting(nlp, text):
        seen[nlp] = seen.get(nlp, 0) + 1
        return make_doc(nlp, text)

    def watch(name):
        original = getattr(trial, name)

        def watched(nlp, texts, *arguments):
            timed.append((name, get_current_ops().name, len(texts), seen.get(nlp, 0), len(seen)))
            return original(nlp, texts, *arguments)

        monkeypatch.setattr(trial, name, watched)

    monkeypatch.setattr(Language, "make_doc", noting)
    for name in ("time_pipe", "time_components", "time_calls"):
        watch(name)
    comparison = run_on_card(pipeline, texts, cpu_seconds=0)

    # No earlier copy is alive either, to hold memory or recordings.
    assert timed[-3:] == [
        ("time_pipe", "cuda-emulator", 5, 0, 0),
        ("time_components", "cuda-emulator", 5, 0, 0),
        ("time_calls", "cuda-emulator", 5, 0, 0),
    ]
    assert [side.figures.speed.texts for side in comparison.sides.values()] == [2, 5, 5]
    assert (comparison.compared.texts, comparison.compared.is_all) == (2, False)


def test_code_that_activates_the_plugin_does_not_move_the_stock_side(card, pipeline, texts, monkeypatch):
    code = texts.with_name("code.py")
    code.write_text("import ops_plugin; ops_plugin.activate('emulator')")
    call = Language.__call__
    monkeypatch.setattr(sides, "require_gpu", lambda _: card.append(Language.__call__ is call))
    run_on_card(pipeline, texts, code=code)
    assert set(card) == {True}


def test_a_fresh_copy_does_not_inherit_the_cache_of_characters(pipeline):
    filled = known_slots(8)
    with sides.choose_sides(pipeline, has_gpu=False, precision="float32", batch_size=None)[-1].open():
        assert known_slots(8) is not filled


def test_every_key_of_the_json_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "compare.md").read_text()
    keys = {field.name for kind in vars(results).values() if is_dataclass(kind) for field in fields(kind)}
    assert keys <= set(re.findall(r"\w+", " ".join(re.findall("`(.+?)`", page.partition("## JSON")[2]))))
