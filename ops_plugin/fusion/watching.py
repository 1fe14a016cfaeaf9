"""Tells whether a tree of layers is still as it was. Users may resize, replace or move layers at any time."""

from operator import is_
from weakref import ref

from thinc.model import Model

from ..ops.support.mixin import KernelMethods
from ..upstream.thinc_internals import layers_with_state, outline_of, parameter_reader, snapshot, structure_of
from .record import replacement_of


class Structure:
    """All that a plan depends on. It must not refer to the root, or keep it alive."""

    def __init__(self, root: Model) -> None:
        beneath = list(root.walk())[1:]
        self._known = [node for node in beneath if replacement_of(node)]
        self._unknown = [node for node in beneath if not replacement_of(node)]
        self._found = list(map(snapshot, self._read(root)))

    def _read(self, root: Model) -> list[tuple[object, ...]]:
        return [structure_of(root), *map(structure_of, self._known), *map(outline_of, self._unknown)]

    def is_that_of(self, root: Model) -> bool:
        try:
            return self._read(root) == self._found
        except (TypeError, ValueError, RuntimeError):
            # An attribute that is an array was replaced, and comparing arrays gives no plain answer.
            return False


class WeightArrays:
    """Which arrays hold a model's weights on the device. Changes within those arrays do not count."""

    def __init__(self, root: Model) -> None:
        ours = [node for node in layers_with_state(root) if isinstance(node.ops, KernelMethods)]
        self._read = parameter_reader(
            [(n, name) for n in ours for name in n.param_names if n.has_param(name)]
        )
        self._found = list(map(ref, self._read()))

    def if_unchanged(self) -> list[object] | None:
        """The arrays, which the caller must hold for as long as it uses their addresses."""
        arrays = self._read()
        return arrays if all(map(is_, [old() for old in self._found], arrays)) else None
