"""The manual's examples run, with a small pipeline in place of en_core_web_sm. test_ray.py runs Ray's."""

import re
import textwrap
from pathlib import Path

import numpy
import pytest
import spacy
from ops.cases.activations import activation as activation_cases
from ops.checks import check
from thinc.api import Config, registry

from ops_plugin import activation
from ops_plugin.device.emulator import host_compiler
from ops_plugin.emulator_ops import EmulatorOps

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, indent=""):
    pattern = re.compile(rf"^{indent}```{language}\n(.*?)^{indent}```", re.DOTALL | re.MULTILINE)
    return {
        f"{page.name}-{i}": textwrap.dedent(block)
        for page in PAGES
        for i, block in enumerate(pattern.findall(page.read_text()))
    }


PYTHON, CONFIGS = (
    {name: code for name, code in blocks("python").items() if "ray" not in code.split()[1]},
    blocks("ini"),
)


@pytest.mark.parametrize("code", PYTHON.values(), ids=PYTHON)
def test_python_examples(device, trained_folder, monkeypatch, code):
    for library in {"datasets", "polars"}.intersection(code.split()):
        pytest.importorskip(library)
    choose, load = activation._choose_target, spacy.load
    monkeypatch.setattr(activation, "_choose_target", lambda _, gpu_id: choose(device, gpu_id))
    monkeypatch.setattr(spacy, "load", lambda _, **options: load(trained_folder, **options))
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS)
def test_config_examples_resolve(text):
    # Each block stands alone here, without the sections around it.
    outer = re.search(r"\[([\w.]+\.)?\w+\]", text)[1] or ""
    text = re.sub(r"^\[(nlp|training)\.", "[", text.replace(f"[{outer}", "["), flags=re.MULTILINE)
    config = Config().from_str(text)
    resolved = (registry if "ops" in config else spacy.registry).resolve(config)
    assert not any(isinstance(value, dict) for value in resolved.values())


def test_adding_an_activation(monkeypatch):
    (struct,), (methods, row) = blocks("cpp", "   ").values(), blocks("python", "   ").values()
    source = host_compiler.family_source
    monkeypatch.setattr(host_compiler, "family_source", lambda family: source(family) + struct)
    defined, cases = {"Array": object}, {"CASES": [], "activation": activation_cases, "np": numpy}
    exec(methods, defined)
    exec(row, cases)
    for case in cases["CASES"]:
        monkeypatch.setattr(EmulatorOps, case.name, defined[case.name], raising=False)
        check(EmulatorOps(), case, case.args())
    assert len(cases["CASES"]) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
