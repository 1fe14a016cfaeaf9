"""A worker's side of a run: it opens the backend, and tries its ops."""

import re
import textwrap
import traceback

import numpy
from thinc.api import CupyOps, get_ops, registry
from thinc.compat import has_cupy_gpu

from benchmarks.results import describe_run
from ops_plugin.device.cuda import gpu

from .. import checks
from .outcomes import AGREES, CRASHES, DIFFERS, NOT_RUN, RAISES, Outcome, Results
from .trials import CASES, CHECKS

# A table's cell has room for this many characters of a trial's label, and of its message.
_WIDEST_PART = 120


def _is_wrong_answer(error):
    """A backend may have assertions of its own, which are refusals."""
    where = traceback.extract_tb(error.__traceback__)[-1].filename
    return isinstance(error, AssertionError) and where == checks.__file__


def _describe(error, label):
    parts = label, "" if _is_wrong_answer(error) else type(error).__name__, str(error)
    return ": ".join(textwrap.shorten(part, _WIDEST_PART) for part in parts if part)


class Backend:
    def __init__(self, name):
        """`name` is the one in thinc's registry, such as "NumpyOps", or that for `get_ops`."""
        registered = registry.ops.get_all()
        names = {ops_class.name: key for key, ops_class in registered.items()}
        self.name = names.get(name, name)
        if self.name not in registered:
            raise ValueError(f"it is not registered. Choose one of {', '.join(sorted(registered))}")
        self.ops = get_ops(registered[self.name].name)
        self._is_on_card = isinstance(self.ops, CupyOps) and self.ops.device_type == "gpu"
        if self._is_on_card and not has_cupy_gpu:
            raise RuntimeError(gpu.problem())
        self._use_device()

    def _use_device(self):
        """After a kernel has faulted, CUDA refuses every call until the process ends."""
        self.ops.to_numpy(self.ops.asarray(numpy.ones(1, "float32")))

    def plan(self, pattern):
        """Results in which nothing has run, for the ops whose names match."""
        cases = {name: case for name, case in CASES.items() if re.fullmatch(pattern, name)}
        ops = {
            name: {check: Outcome(NOT_RUN) for check, trials in CHECKS.items() if any(trials(case))}
            for name, case in cases.items()
            if hasattr(self.ops, name)
        }
        machine = describe_run(on_gpu=self._is_on_card)
        return Results(self.name, machine, list(CHECKS), ops, [name for name in cases if name not in ops])

    def run(self, op, check):
        failures, trials = [], list(CHECKS[check](CASES[op]))
        for label, trial in trials:
            try:
                trial(self.ops)
            except Exception as error:
                failures.append((error, label))
            try:
                self._use_device()
            except Exception as error:
                return Outcome(CRASHES, f"leaves the device unusable: {_describe(error, label)}")
        return _summarize(failures, len(trials))


def _summarize(failures, n_trials):
    """Tells of one failure, and counts the others. A wrong answer is worse than a refusal."""
    if not failures:
        return Outcome(AGREES)
    wrong = [(error, label) for error, label in failures if _is_wrong_answer(error)]
    count = f" ({len(failures)} of {n_trials} trials fail)" if n_trials > 1 else ""
    return Outcome(DIFFERS if wrong else RAISES, _describe(*(wrong or failures)[0]) + count)
