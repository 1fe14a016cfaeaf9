import pytest

import ops_plugin


@pytest.fixture
def active():
    ops_plugin.activate("emulator")
    yield
    ops_plugin.deactivate()
