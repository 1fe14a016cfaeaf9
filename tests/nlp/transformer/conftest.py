import pytest
from fusion.conftest import on_cpu_before_and_after

__all__ = ["on_cpu_before_and_after"]


@pytest.fixture(autouse=True)
def transformers_in_subprocesses(quick_subprocesses, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", quick_subprocesses)
