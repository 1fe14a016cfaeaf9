"""The benchmarks tell a wrong answer from a right one, and leave out no op."""

import numpy
import pytest
import torch
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import CupyOps, Linear

from benchmarks import checks
from benchmarks.workloads.ops.awkward import CASES
from benchmarks.workloads.ops.awkward.comparing import difference
from benchmarks.workloads.transformers.narrow_products import SumInFloat32
from ops_plugin.ops.methods import AllMethods


def tagged(*tags):
    return checks.annotations([Doc(Vocab(), words=["a"] * len(tags), tags=list(tags))])


def test_annotations_must_agree_and_there_must_be_some():
    assert checks.same_annotations(tagged("A", "B"), tagged("A", "B")).passes
    assert checks.same_annotations(tagged("A", "A"), tagged("A", "B")) == (
        False,
        "1 of 2 annotations differ (tags 1)",
    )
    assert not checks.same_annotations(tagged("A"), tagged("A", "B")).passes
    assert not checks.same_annotations(tagged("", ""), tagged("", "")).passes


@pytest.mark.parametrize(("ours", "stock"), [(1, 2), (2, 1), (numpy.nan, 1), (0, 0)])
def test_a_loss_that_is_far_off_or_absent_fails(ours, stock):
    assert not checks.close_losses(ours, stock).passes


def test_the_relative_error_is_over_all_the_docs_and_passes_no_overflow():
    first, second = expected = [numpy.array([[3.0]]), numpy.array([[4.0]])]
    assert checks.close_arrays(0.1, [first, second + 1], expected) == (False, "relative error 2.0e-01")
    assert not checks.close_arrays(0.1, [first, second * numpy.nan], expected).passes
    assert not checks.close_arrays(0.1, [first, numpy.full((2, 1), 4.0)], expected).passes


def test_the_awkward_cases_name_every_op_that_overrides_one_of_stocks():
    overriding = {name for name in dir(AllMethods) if not name.startswith("_") and hasattr(CupyOps, name)}
    swept = {case.op.partition("(")[0] for case in CASES if not case.is_layer}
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


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_narrow_products_are_summed_in_float32_and_rounded_once(dtype):
    X, W, b = (torch.randn(shape).to(dtype) for shape in [(3, 64), (5, 64), (5,)])
    expected = torch.nn.functional.linear(X.float(), W.float(), b.float()).to(dtype)
    with SumInFloat32():
        found = torch.nn.functional.linear(X, W, bias=b)
    assert found.dtype == dtype and torch.equal(found, expected)
