"""Finds where an accelerated pipeline's docs differ from those of stock spaCy on the CPU."""

import math
import pickle
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import srsly
from thinc.api import NumpyOps

from ops_plugin import accelerate, activate, deactivate, restore
from ops_plugin.serving.workers.pickling import dumps, loads

from ..search import Difference
from ..snapshot import differences, snapshot
from .building import NUDGES, add_rules, build, load, nudged
from .docs import learn_labels, make_input

COPIERS = {
    # Some of spaCy's layers are closures, which need srsly's pickler.
    "pickle": lambda nlp: pickle.loads(srsly.pickle_dumps(nlp)),
    "deepcopy": deepcopy,
    "the workers' pickle": lambda nlp: loads(dumps(nlp)[0])[0],
}


class Route(NamedTuple):
    """A way to put docs through a pipeline."""

    batch_size: int | None = None  # None calls `nlp` on each.
    n_threads: int = 1  # Each annotates all the docs.
    n_process: int = 1
    is_restored: bool = False
    copier: str | None = None  # A copy of the pipeline annotates.

    def __str__(self):
        call = (
            f"pipe(batch_size={self.batch_size}, n_process={self.n_process})" if self.batch_size else "nlp()"
        )
        return (
            call
            + f" in {self.n_threads} threads" * (self.n_threads > 1)
            + " once restored" * self.is_restored
            + f" of a copy by {self.copier}" * bool(self.copier)
        )

    @property
    def serial(self):
        """The route whose docs this one must give. A Mish encoder's depend on the batches."""
        return Route(self.batch_size)

    def annotate(self, nlp, sources):
        inputs = [[make_input(nlp, source) for source in sources] for _ in range(self.n_threads)]
        if self.n_threads == 1:
            return self._annotate(nlp, inputs[0])
        start = threading.Barrier(self.n_threads)

        def work(own_inputs):
            start.wait()
            return self._annotate(nlp, own_inputs)

        with ThreadPoolExecutor(self.n_threads) as pool:
            return [doc for docs in pool.map(work, inputs) for doc in docs]

    def _annotate(self, nlp, inputs):
        if self.batch_size is None:
            docs = list(map(nlp, inputs))
        else:
            docs = list(nlp.pipe(inputs, batch_size=self.batch_size, n_process=self.n_process))
        return [learn_labels(doc, nlp) for doc in docs]


class Stock:
    """The pipeline on the CPU. `expected` has the snapshots for each serial route on which it works."""

    def __init__(self, case, routes):
        self.case, self._nlp, self.expected = case, build(case), {}
        self.saved = self._nlp.to_bytes()
        add_rules(self._nlp)
        for route in dict.fromkeys(route.serial for route in routes):
            try:
                self.expected[route] = self._snapshots(route)
            except Exception:  # Some layers refuse empty docs, and a second parse can leave a cycle.
                continue

    def _snapshots(self, route):
        return [snapshot(doc, NumpyOps()) for doc in route.annotate(self._nlp, self.case.sources)]

    def has_near_tie(self, route):
        """Whether a slight change of the weights, one way or the other, changes any of stock's choices."""
        for nudge in NUDGES:
            with nudged(self._nlp, *nudge):
                pairs = zip(self._snapshots(route), self.expected[route], strict=True)
            if any(differences(*pair, rounding=math.inf) for pair in pairs):
                return True
        return False


def differences_from(stock, device, routes):
    """For each route, in order, how the accelerated pipeline's docs differ."""
    ops = activate(device)
    try:
        nlp = add_rules(load(stock.case, stock.saved))
        accelerate(nlp, host_tensors=stock.case.host_tensors)
        return {route: _differences_on(route, nlp, ops, stock) for route in routes}
    finally:
        deactivate()


def _differences_on(route, nlp, ops, stock):
    where = "workers" if route.n_process > 1 else "threads" if route.n_threads > 1 else "one thread"
    where = route.copier or where
    try:
        nlp = COPIERS[route.copier](nlp) if route.copier else nlp
        docs = route.annotate(restore(nlp) if route.is_restored else nlp, stock.case.sources)
        actual = [snapshot(doc, ops) for doc in docs]
    except Exception as error:
        detail = f"through {route}\n{traceback.format_exc(limit=-3)}"
        return [Difference(f"{where}: {type(error).__name__} {str(error)[:24]}", detail)]
    expected = stock.expected[route.serial] * route.n_threads
    found = [
        Difference(f"{where}: {part}", f"through {route}, in doc {i}, {part}{mismatch}")
        for i, pair in enumerate(zip(actual, expected, strict=True))
        for part, mismatch in differences(*pair).items()
    ]
    must_be_on_host = stock.case.host_tensors and not route.is_restored
    if must_be_on_host and any(type(doc.tensor) is not np.ndarray for doc in docs):
        found.append(Difference(f"{where}: a tensor is not on the host", f"through {route}"))
    return found
