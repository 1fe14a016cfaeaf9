"""A model's record keeps its precision through a pickle."""

import pickle

import pytest
from thinc.api import Linear

from ops_plugin import accelerate, activate
from ops_plugin.choices import PRECISIONS
from ops_plugin.fusion.record import record_of


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_pickled_model_keeps_its_precision(precision):
    activate("emulator")
    model = pickle.loads(pickle.dumps(accelerate(Linear(2, 2), precision=precision)))
    assert record_of(model).precision == precision
