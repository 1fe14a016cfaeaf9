import pytest
from batcher_rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.probe.go.set()
    rig.threads.shutdown()
