"""Calls in which a layer that was written for `NumpyOps` must see no difference."""

import numpy as np
import pytest
from thinc.api import NumpyOps

from .checks import download, upload

LENGTHS = np.array([1, 3], "int32")


@pytest.mark.parametrize(("name", "arguments"), [("softmax", ()), ("softmax_sequences", (LENGTHS,))])
def test_softmax_ignores_inplace(ops, name, arguments):
    values = np.random.default_rng(0).normal(size=(4, 5)).astype("float32")
    for backend in (NumpyOps(), ops):
        X = backend.asarray(values.copy())
        Y = getattr(backend, name)(X, *arguments, inplace=True)
        np.testing.assert_array_equal(backend.to_numpy(X), values)
        np.testing.assert_array_equal(*map(backend.to_numpy, (Y, getattr(backend, name)(X, *arguments))))


@pytest.mark.parametrize("name", ["reduce_first", "reduce_last"])
@pytest.mark.parametrize("shape", [(4,), (4, 2, 3)])
def test_the_ends_of_sequences_whose_rows_have_any_shape(ops, name, shape):
    X = np.random.default_rng(0).normal(size=shape).astype("float32")
    expected, _ = getattr(NumpyOps(), name)(X, LENGTHS)
    ends, _ = getattr(ops, name)(upload(ops, X), LENGTHS)
    np.testing.assert_array_equal(download(ends), expected, strict=True)
