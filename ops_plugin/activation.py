"""Switch the process to the plugin and back."""

import sys
import threading
import warnings
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy
import thinc.backends
import thinc.model
import thinc.optimizers

# Importing thinc.api also lets thinc's own modules bind the real CupyOps before it is rebound.
from thinc.api import Ops, get_current_ops, get_ops, set_current_ops
from thinc.util import is_numpy_array

from .choices import DEVICES
from .cuda_ops import CudaOps
from .device.cuda import gpu
from .emulator_ops import EmulatorOps
from .upstream.rebinding import WHILE_ACTIVE, WHILE_INSTALLED


class _CurrentOps:
    """Stands in for the context variable that holds thinc's current ops, with `default` in every thread.

    thinc's own variable is left as it was, so putting it back restores all threads at once.
    """

    def __init__(self, default: Ops, card: int | None) -> None:
        self._chosen = ContextVar("ops_plugin_current_ops", default=default)
        self._card = card
        self._thread = threading.local()
        self._awaits_spacy = not _is_spacy_imported()

    def get(self) -> Ops:
        # spaCy may be imported after `activate`. Its vocabulary asks for the ops before any ruler exists.
        if self._awaits_spacy and _is_spacy_imported():
            _log_patterns()
            self._awaits_spacy = False
        # CUDA starts each thread on card 0. A thread that is elsewhere has chosen to be.
        if self._card is not None and not hasattr(self._thread, "on_card"):
            if gpu.current_card() == 0:
                gpu.use_card(self._card)
            self._thread.on_card = True
        return self._chosen.get()

    def set(self, ops: Ops) -> None:
        self.get()
        self._chosen.set(ops)


@dataclass(frozen=True)
class _Target:
    backend: str  # a name for get_ops
    card: int | None = None
    # Why this is the CPU, if it is.
    problem: str | None = field(default=None, compare=False)


_lock = threading.RLock()
_active: tuple[_Target, Ops] | None = None


def activate(device: str = "auto", gpu_id: int | None = None) -> Ops:
    """Make the plugin thinc's backend in every thread, for models built or loaded from now on.

    device: "gpu" (a RuntimeError with the cause if there is none), "auto" (the GPU, else the CPU with
        one warning that gives the cause) or "emulator".
    gpu_id: The card to use. None keeps the current one.

    Call this and `deactivate` outside any `use_ops` block, which puts back its own backend on exit.
    """
    global _active
    if device not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(map(repr, DEVICES))}, not {device!r}")
    if gpu_id is not None and (isinstance(gpu_id, bool) or not isinstance(gpu_id, int) or gpu_id < 0):
        raise ValueError(f"gpu_id must be None or a card's number from 0 up, not {gpu_id!r}")
    with _lock:
        target = _choose_target(device, gpu_id)
        if _active is None or _active[0] != target:
            if problem := target.problem:
                warnings.warn(f"ops_plugin is running on the CPU: {problem}", RuntimeWarning, stacklevel=2)
            _switch_back()
            _active = target, _switch_to(target)
        ops = _active[1]
        if target.card is not None:
            gpu.use_card(target.card)
        set_current_ops(ops)
        extend_spacy()
        return ops


def deactivate() -> None:
    """Undo `activate` and `install` in every thread. Models already built keep their ops."""
    WHILE_INSTALLED.undo()
    _switch_back()


def _switch_back() -> None:
    global _active
    with _lock:
        # An interrupted `activate` leaves rebindings, though nothing is active.
        WHILE_ACTIVE.undo()
        if _active is None:
            return
        _active = None
        # thinc keeps a second, per-thread record of the ops, and spaCy warns in notebooks if they differ.
        set_current_ops(get_current_ops())


def fell_back_to_cpu() -> str | None:
    """The cause, if `activate` found no card to use."""
    return _active[0].problem if _active else None


def extend_spacy() -> None:
    """Until `deactivate`, give spaCy our workers, scoring and training. Imports no spaCy."""
    if _active is None or "spacy.language" not in sys.modules:
        return
    from .nlp.registry import rebind_spacy
    from .serving.workers.spawning import spawn_workers

    _log_patterns()
    spawn_workers(activate)
    rebind_spacy()


def _is_spacy_imported() -> bool:
    """False while the import is under way, since `blank` is the last thing that spaCy defines."""
    return hasattr(sys.modules.get("spacy"), "blank")


def _log_patterns() -> None:
    from .upstream.pattern_log import log_patterns_of_new_rulers

    log_patterns_of_new_rulers()


def _choose_target(device: str, gpu_id: int | None) -> _Target:
    if device == "emulator":
        return _Target(EmulatorOps.name)
    problem = gpu.problem(gpu_id)
    if problem and device == "gpu":
        raise RuntimeError(f"ops_plugin cannot use the GPU: {problem}")
    if problem:
        return _Target("cpu", problem=problem)
    if gpu_id is None:
        get_current_ops()  # moves a new thread to the card that is already active
        gpu_id = gpu.current_card()
    return _Target(CudaOps.name, gpu_id)


def _switch_to(target: _Target) -> Ops:
    ops: Ops
    if target.card is not None:
        gpu.use_card(target.card)
        ops = CudaOps(device_id=target.card)
        # require_gpu and get_array_ops (so the optimizer) build the first name, Model.to_gpu the second.
        WHILE_ACTIVE.replace(thinc.backends, "CupyOps", CudaOps)
        WHILE_ACTIVE.replace(thinc.model, "CupyOps", CudaOps)
    elif target.backend == EmulatorOps.name:
        ops = EmulatorOps()
        if ops.xp is numpy:
            # The optimizer chooses its backend by the array's type, and would choose NumpyOps.
            WHILE_ACTIVE.wrap(
                thinc.optimizers,
                "get_array_ops",
                lambda choose: lambda X: ops if is_numpy_array(X) else choose(X),
            )
    else:
        ops = get_ops("cpu")
    if target.backend != "cpu":
        _batch_losses(ops)
    WHILE_ACTIVE.replace(thinc.backends, "context_ops", _CurrentOps(ops, target.card))
    return ops


def _batch_losses(ops: Ops) -> None:
    """The methods change on thinc's classes, so that loss objects which already exist get them too."""
    from .fusion.losses.stand_ins import batch_methods

    for owner, name, method in batch_methods(ops):
        WHILE_ACTIVE.replace(owner, name, method)
