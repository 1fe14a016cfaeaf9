"""Runs a program on stock spaCy and on the accelerated pipeline, and compares all that it could see."""

import math
import operator
import random
import traceback
from contextlib import contextmanager
from itertools import zip_longest
from typing import NamedTuple

from thinc.api import NumpyOps

from ops_plugin import accelerate, activate, deactivate

from ..pipelines.building import NUDGES, nudged
from ..pipelines.comparing import COPIERS
from ..search import Difference
from ..snapshot import ROUNDING, differences, snapshot
from .setups import build_setup
from .texts import LONG_BATCH, Writer

CONTAINERS = ("list", "tuple", "generator", "iterable")


class Event(NamedTuple):
    kind: str
    parts: dict
    context: str  # What the program was doing, for the report.


class Text(str):
    """spaCy takes a subclass of `str` in some places, and refuses it in others."""


class Counted:
    """An iterable that is neither a sequence nor an iterator, and that counts what is taken from it."""

    def __init__(self, items):
        self._items, self.n_read = items, 0

    def __iter__(self):
        for item in self._items:
            self.n_read += 1
            if isinstance(item, Exception):
                raise item
            yield item


class Session:
    """What a program works with. The same seed gives the same choices on both pipelines."""

    def __init__(self, case, nlp, ops, seed):
        self._case = case
        self.nlp, self.rng, self.events = nlp, random.Random(seed), []
        self.writer, self._ops, self._context = Writer(nlp, self.rng), ops, ""
        self.is_warm = False

    def warm_up(self):
        models = [name for name, component in self.nlp.pipeline if getattr(component, "model", None)]
        editors = [name for name in self.nlp.pipe_names if name.startswith("generated")]
        self.note("history", sum(map(len, self.nlp.pipe(self.writer.history(), disable=models + editors))))
        self.is_warm = True

    def texts(self):
        return self.writer.texts(LONG_BATCH + 500 if self.is_warm else 700)

    def batch_size(self):
        return self.rng.choice((None, None, 1000, 7) if self.is_warm else (None, 1, 2, 3, 7))

    def source(self, items, kinds=CONTAINERS):
        """The items in some container, and a function that says how many were read, if that matters."""
        kind, counted, iterator = self.rng.choice(kinds), Counted(items), iter(items)
        self.say(f"from a {kind}")
        return {
            "list": (list(items), None),
            "tuple": (tuple(items), None),
            "iterator": (iterator, lambda: len(items) - operator.length_hint(iterator)),
            "generator": (iter(counted), lambda: counted.n_read),
            "iterable": (counted, lambda: counted.n_read),
        }[kind]

    def pipe(self, items, n_read=None, **options):
        """Notes each doc as it comes out."""
        options.setdefault("batch_size", self.batch_size())
        self.say(f"pipe({options})")
        for output in self.nlp.pipe(items, **options):
            doc, context = output if options.get("as_tuples") else (output, None)
            self.note_doc(doc, context)
            if n_read:
                self.note("items read", n_read())
            yield doc

    def annotate(self, items, kinds=CONTAINERS, **options):
        with self.noting_errors():
            for _ in self.pipe(*self.source(items, kinds), **options):
                pass

    def copy(self):
        """spaCy's own copies lose what was set on lexemes, so stock's is built again."""
        name = self.rng.choice(("pickle", "deepcopy"))
        self.say(name)
        return build_setup(self._case) if type(self._ops) is NumpyOps else COPIERS[name](self.nlp)

    def say(self, action):
        self._context = f"{self._context}; {action}"[-300:]

    def note(self, kind, value):
        self.events.append(Event(kind, {"value": value}, self._context))

    def note_doc(self, doc, context=None):
        parts = snapshot(doc, self._ops) | {"context": (context, doc._context)}
        self.events.append(Event("doc", parts, f"{self._context}\nin {doc.text!r}"))

    @contextmanager
    def noting_errors(self):
        try:
            yield
        except Exception as error:
            context = f"{self._context}\n{traceback.format_exc(limit=-3)}"
            self.events.append(Event("error", {"value": (type(error).__name__, str(error))}, context))


def _run(program, case, nlp, ops, seed):
    session = Session(case, nlp, ops, f"{program.__name__} {seed}")
    if seed % 2:
        session.warm_up()
    program(session)
    return session.events


def _first_difference(actual, expected, rounding=ROUNDING):
    """Later differences mostly follow from the first."""
    end = Event("the end", {}, "")
    for i, (got, wanted) in enumerate(zip_longest(actual, expected, fillvalue=end)):
        if got.kind != wanted.kind:
            detail = f"event {i}: {got.context}\nand on stock: {wanted.context}"
            return [Difference(f"{got.kind} in place of {wanted.kind}", detail)]
        if got.kind == "items read" and got.parts["value"] <= wanted.parts["value"]:
            continue
        for part, mismatch in differences(got.parts, wanted.parts, rounding).items():
            return [Difference(f"{got.kind}: {part}", f"event {i}: {got.context}\n{part}{mismatch}")]
    return []


def compare(program, case, seed, device):
    """Stock's events, and how the accelerated pipeline's differ. A near tie leaves nothing to compare."""
    expected = _run(program, case, build_setup(case), NumpyOps(), seed)
    ops = activate(device)
    try:
        found = _first_difference(_run(program, case, accelerate(build_setup(case)), ops, seed), expected)
    finally:
        deactivate()
    has_models = any("model" in config for _, config in case.components)
    for nudge in NUDGES if found and has_models else ():
        nlp = build_setup(case)
        with nudged(nlp, *nudge):
            if _first_difference(_run(program, case, nlp, NumpyOps(), seed), expected, math.inf):
                return [], []
    return expected, found
