"""A backend with one fault of each kind, for the suite's own tests."""

import os
import signal
import time

import numpy
from thinc.api import Ops


class FaultyOps(Ops):
    name = "faulty"
    is_poisoned = has_damaged_heap = False

    def asarray(self, data, dtype=None):
        if self.is_poisoned:
            raise RuntimeError("an illegal memory access was encountered")
        return super().asarray(data, dtype=dtype)

    def relu(self, X, inplace=False):
        self.has_damaged_heap = not X.size
        return numpy.maximum(X, 0)

    def gelu(self, X, inplace=False):
        if self.has_damaged_heap:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().gelu(X, inplace)

    def swish(self, X, inplace=False):
        return super().swish(X, inplace) * 1.0001

    def mish(self, X, threshold=20.0, inplace=False):
        raise AssertionError("no | mish")

    def dish(self, X, inplace=False):
        if not X.size:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().dish(X, inplace)

    def relu_k(self, X, n=6.0, inplace=False):
        self.is_poisoned = not X.flags.c_contiguous
        return super().relu_k(X, n, inplace)

    def hard_tanh(self, X, inplace=False):
        return super().hard_tanh(X, inplace=True)

    def dtanh(self, Y, *, inplace=False):
        time.sleep(600)
