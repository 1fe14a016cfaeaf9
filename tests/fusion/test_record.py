"""A model's record keeps its precision through a pickle."""

import pickle

import pytest
from thinc.api import Linear

from ops_plugin import accelerate, activate
from ops_plugin.fusion.record import PRECISIONS, record_of


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_pickled_model_keeps_its_precision(precision):
    activate("emulator")
    model = pickle.loads(pickle.dumps(accelerate(Linear(2, 2), precision=precision)))
    assert record_of(model).precision == precision


@pytest.mark.parametrize(("flag", "precision"), [(False, "float32"), (True, "tf32")])
def test_a_pickle_that_says_only_whether_it_is_tf32(flag, precision):
    record = pickle.loads(b"cops_plugin.fusion.record\nRecord\n(I0%d\ntR." % flag)
    assert (record.precision, record.tf32) == (precision, flag)
