import pytest
from thinc.api import NumpyOps, get_current_ops, set_current_ops

from ops_plugin import deactivate
from ops_plugin.fusion.step import Step, Unfused


@pytest.fixture(autouse=True)
def on_cpu_before_and_after():
    before = get_current_ops()
    set_current_ops(NumpyOps())
    yield
    deactivate()
    set_current_ops(before)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """For `activate`. Tests run their reference first, while thinc is still untouched."""
    return request.param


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
