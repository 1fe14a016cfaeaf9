"""The sweep leaves out no op, and tells a wrong result from a right one."""

import numpy
import pytest
from thinc.api import CupyOps, Linear

from benchmarks.sweep.comparing import difference
from benchmarks.sweep.suite import CASES
from ops_plugin.ops.methods import AllMethods


def test_the_sweep_names_every_op_that_overrides_one_of_stocks():
    overriding = {name for name in dir(AllMethods) if not name.startswith("_") and hasattr(CupyOps, name)}
    swept = {case.op.partition("(")[0] for case in CASES.values() if not case.is_layer}
    assert overriding == swept


@pytest.mark.parametrize("wrong", [1.01, numpy.nan, numpy.inf])
def test_one_wrong_value_among_many_is_a_difference_on_either_side(wrong):
    right = numpy.ones(100_000, "float32")
    other = right.copy()
    assert not difference(numpy, [right], [other], is_layer=False)
    other[-1] = wrong
    assert difference(numpy, [right], [other], is_layer=False)
    assert difference(numpy, [other], [right], is_layer=False)


def test_models_are_compared_by_their_gradients():
    models = [Linear(2, 2).initialize() for _ in range(3)]
    for model, value in zip(models, (1, 1, 2), strict=True):
        model.inc_grad("b", numpy.full(2, value, "float32"))
    assert not difference(numpy, models[0], models[1], is_layer=True)
    assert difference(numpy, models[0], models[2], is_layer=True)
