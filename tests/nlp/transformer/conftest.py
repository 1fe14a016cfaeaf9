import threading

import pytest
from fusion.conftest import on_cpu_before_and_after

__all__ = ["on_cpu_before_and_after"]


@pytest.fixture(autouse=True)
def transformers_in_subprocesses(quick_subprocesses, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", quick_subprocesses)


@pytest.fixture(autouse=True)
def without_older_threads(monkeypatch):
    """Other tests leave idle threads behind, and PyTorch captures nothing beside those."""
    all_threads = threading.enumerate
    older = set(all_threads()) - {threading.current_thread()}
    monkeypatch.setattr(threading, "enumerate", lambda: [t for t in all_threads() if t not in older])
