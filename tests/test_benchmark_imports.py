"""The benchmarks need a card to run, so a change could break one unnoticed."""

import pkgutil
from importlib import import_module

import pytest

import benchmarks

pytest.importorskip("spacy_curated_transformers")
pytest.importorskip("spacy_transformers")


def test_every_benchmark_can_be_imported():
    names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
    assert "benchmarks.pipelines.regression" in names
    for name in names:
        import_module(name)
