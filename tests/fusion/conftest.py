import pytest

from ops_plugin.fusion.step import Step, Unfused


@pytest.fixture(autouse=True)
def on_cpu_before_and_after(on_cpu):
    """Tests that name no `device` need the CPU too."""


@pytest.fixture
def unfused(monkeypatch):
    """The names of the layers that a fused model left to their own functions, which would match trivially."""
    names = set()

    def recording(run):
        def record(step, X, is_train):
            names.update(node.name for node in step.nodes)
            return run(step, X, is_train)

        return record

    monkeypatch.setattr(Step, "run_unfused", recording(Step.run_unfused))
    monkeypatch.setattr(Unfused, "run", recording(Unfused.run))
    return names
