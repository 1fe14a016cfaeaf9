"""The pages that list names, files and messages agree with the code."""

import ast
import inspect
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest

import ops_plugin
from ops_plugin.upstream import rebinding

PACKAGE, DOCS = Path(ops_plugin.__file__).parent, Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "api.md").read_text()


def plain_signature(function):
    """As the reference writes it: with no annotations or `self`, and in double quotes."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


@pytest.mark.parametrize("name", ops_plugin.__all__)
def test_the_reference_has_each_public_name(name):
    public = getattr(ops_plugin, name)
    has_signature = inspect.isfunction(public) or public is ops_plugin.Batcher
    assert f"`{name}{plain_signature(public) if has_signature else ''}`" in REFERENCE


@pytest.mark.parametrize(
    "method, name",
    [("__call__", "batcher"), ("call_async", "batcher.call_async"), ("close", "batcher.close")],
)
def test_the_reference_has_the_batchers_methods(method, name):
    assert f"{name}{plain_signature(getattr(ops_plugin.Batcher, method))}`" in REFERENCE


def test_the_reference_has_each_registry_name():
    entry_points = distribution("thinc-cuda-ops").entry_points
    names = {each.name for each in entry_points if each.group not in ("console_scripts", "spacy_cli")}
    table = REFERENCE.partition("## Registry names")[2].partition("##")[0]
    assert set(re.findall(r"`([\w.]+)`", table)) == names


def test_each_message_on_the_troubleshooting_page_is_in_the_source():
    strings = "\n".join(
        node.value
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"^\| (`.*?) \|", (DOCS / "troubleshooting.md").read_text(), re.MULTILINE)
    messages = [message for cell in cells for message in re.findall("`(.*?)`", cell)]
    assert len(messages) > 30
    assert [message for message in messages if message not in strings] == []


@pytest.mark.parametrize("folder", [PACKAGE, PACKAGE / "nlp"], ids=lambda folder: folder.name)
def test_the_architecture_lists_each_module(folder):
    table = (DOCS / "architecture.md").read_text().partition(f"| In `{folder.name}/` |")[2].split("\n\n")[0]
    listed = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    modules = {path.name for path in folder.glob("*.py")} - {"__init__.py"}
    assert set(listed) == modules | {f"{path.parent.name}/" for path in folder.glob("*/__init__.py")}


def test_the_upstream_page_lists_each_rebinding():
    ops_plugin.install("emulator")
    try:
        names = {each.name for each in rebinding._IN_PLACE}
    finally:
        ops_plugin.deactivate()
    section = (DOCS / "upstream.md").read_text().partition("## Rebindings")[2].partition("##")[0]
    assert len(names) > 20
    assert names - set(re.findall(r"(\w+)`", section)) == set()
