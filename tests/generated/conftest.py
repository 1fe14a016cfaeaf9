import pytest
from thinc.api import NumpyOps, get_current_ops, set_current_ops

from ops_plugin import deactivate


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A name for `activate`. The test starts on the CPU, and leaves thinc as it found it."""
    before = get_current_ops()
    set_current_ops(NumpyOps())
    yield request.param
    deactivate()
    set_current_ops(before)
