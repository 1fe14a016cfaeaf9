"""Other versions of the packages that we depend on: what `doctor` and the warnings say to do about them."""

import configparser
import importlib.metadata
import re
import shlex
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import ops_plugin
from ops_plugin.cli import main, version_checks
from ops_plugin.device.cuda import advice, packages
from ops_plugin.nlp import registry
from ops_plugin.upstream import sources, versions

HUGGING_FACE = "transformers>=5.15.1,<5.25"


@pytest.fixture
def install(monkeypatch):
    """Gives a function that makes a package seem to have another version, with other sources."""
    others, version, is_checked = {}, importlib.metadata.version, sources.is_checked
    monkeypatch.setattr(importlib.metadata, "version", lambda name: others.get(name) or version(name))
    monkeypatch.setattr(
        sources, "is_checked", lambda name: sources._package_of(name) not in others and is_checked(name)
    )
    return others.__setitem__


def failures():
    return {each.name: (each.found, pip_arguments(each.fix)) for each in check() if each.fix}


def check():
    return list(version_checks.check_versions())


def pip_arguments(message):
    python, *arguments = shlex.split(re.search("run `(.*?)`", message)[1])
    assert [python, *arguments[:3]] == [sys.executable, "-m", "pip", "install"]
    return arguments[3:]


def test_a_sound_install_lists_each_package():
    assert failures() == {}
    listed = {each.name.lower(): each.found for each in check()}
    for package in (*versions.CHECKED_VERSIONS, "numpy", "pyarrow", "ray"):
        assert listed[package] == importlib.metadata.version(package)


@pytest.mark.parametrize(
    ("package", "version", "arguments"),
    [
        ("spacy", "3.7.5", ["spacy>=3.8.13,<=3.8.21"]),
        ("spacy", "3.8.20", ["--force-reinstall", "--no-deps", "spacy==3.8.20"]),
        ("spacy-transformers", "1.3.9", ["spacy-transformers==2.0.3", HUGGING_FACE]),
        ("transformers", "4.49.0", [HUGGING_FACE]),
        (
            "spacy-curated-transformers",
            "0.3.0",
            ["spacy-curated-transformers==0.3.1", "curated-transformers==0.1.1"],
        ),
    ],
)
def test_doctor_and_the_warnings_give_the_command(install, package, version, arguments):
    install(package, version)
    ((found, advised),) = failures().values()
    assert version in found and advised == arguments
    obstacle = sources.source_obstacle(sources.sources_of_package(package))
    assert pip_arguments(obstacle) == arguments
    assert len(obstacle.replace(sys.executable, "python")) < 200


def test_an_old_package_is_one_reason_for_all_that_it_affects(install):
    install("spacy-transformers", "1.3.9")
    reasons = {registry.obstacle_of(form) for form in (registry.COMPONENTS | registry.LAYERS).values()}
    (reason,) = reasons - {None}
    assert reason.startswith("spacy-transformers 1.3.9 has code that we have not checked")


def test_a_newer_version_with_the_same_sources_passes(install, monkeypatch):
    install("spacy", "3.8.99")
    monkeypatch.setattr(sources, "is_checked", lambda name: True)
    assert failures() == {}


def test_only_a_required_package_fails_by_its_version(install):
    install("numpy", "1.26.4")
    install("pyarrow", "14.0.0")
    assert failures() == {"numpy": ("1.26.4, but the plugin is made for >=2.0", ["numpy>=2.0"])}
    assert "14.0.0, but the plugin is made for >=17" in [each.found for each in check()]


@pytest.mark.parametrize("version", ["2.3.1", "2.5.1+cu124"])
def test_a_pytorch_that_transformers_refuses(monkeypatch, version):
    monkeypatch.setattr(packages, "pytorch", lambda: packages.PyTorch(version, 12))
    found, (wanted,) = failures()["PyTorch"]
    assert re.search(r"transformers [\d.]+ needs >=2", found)
    assert list(Requirement(wanted).specifier.filter(["2.5.1", "2.10.0", "2.11.0"])) == ["2.10.0"]


def test_each_package_whose_code_we_restate_has_checked_versions():
    assert set(map(sources._package_of, sources._checked_digests())) <= versions.CHECKED_VERSIONS.keys()


def test_the_versions_are_those_of_setup_cfg():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    lines = f"{setup['options']['install_requires']}\n{setup['options.extras_require']['test']}".split()
    declared = {each.name: each.specifier for each in map(Requirement, lines)}
    ours = version_checks.REQUIRED | version_checks.OPTIONAL | {"torch": version_checks.PYTORCH}
    ours["transformers"] = versions.CHECKED_VERSIONS["transformers"]
    assert {name: declared[name] for name in ours} == {name: SpecifierSet(s) for name, s in ours.items()}


def test_advice_can_be_pasted_on_windows(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "executable", r"C:\env\Scripts\python.exe")
        patch.setattr(packages, "installed_versions", lambda: {"cupy": "13.0"})
        patch.setattr(packages, "pytorch", lambda: None)
        fix = advice.mend_install(12040, 80)
    pip = r"C:\env\Scripts\python.exe -m pip"
    assert fix.startswith(
        f'run `{pip} uninstall -y cupy`, and then `{pip} install "cupy-cuda12x>=14.0,<14.3" '
    )


def test_the_version_needs_no_spacy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setattr(sys, "argv", ["cuda-ops", "--version"])
    main()
    assert capsys.readouterr().out == f"thinc-cuda-ops {importlib.metadata.version('thinc-cuda-ops')}\n"
    assert ops_plugin.__version__ == importlib.metadata.version("thinc-cuda-ops")
