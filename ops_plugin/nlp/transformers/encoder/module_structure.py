"""Tells whether a PyTorch module is still built as it was. Changes within its weights do not count."""

from torch import Tensor, nn

from .network import HOOKS


class ModuleStructure:
    def __init__(self, root: nn.Module) -> None:
        self._root, self._parameters = root, list(root.parameters())
        self._addresses = list(map(Tensor.data_ptr, self._parameters))
        # A module keeps its settings in its own dict, and its parts and hooks in dicts within that.
        states = [vars(module) for module in root.modules()]
        self._dicts = [*states, *(state[name] for state in states for name in ("_modules", "_parameters"))]
        self._copies = list(map(dict, self._dicts))
        self._hooks = [state[name] for state in states for name in HOOKS]
        self._n_hooks = sum(map(len, self._hooks))

    def is_that_of(self, root: nn.Module) -> bool:
        try:
            return (
                root is self._root
                and self._dicts == self._copies
                and sum(map(len, self._hooks)) == self._n_hooks
                and list(map(Tensor.data_ptr, self._parameters)) == self._addresses
            )
        except (RuntimeError, ValueError):
            # A tensor was replaced, and comparing tensors gives no plain answer.
            return False
