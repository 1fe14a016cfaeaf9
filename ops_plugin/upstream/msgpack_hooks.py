"""Spares srsly a search of all entry points for each message. A doc with spans is two messages or more."""

from collections.abc import Callable

import catalogue
import srsly.msgpack

from .rebinding import WHILE_ACTIVE

Hooks = dict[str, Callable[..., object]]


class _RememberingRegistry(catalogue.Registry):
    def __init__(self, stock: catalogue.Registry) -> None:
        super().__init__(stock.namespace, stock.entry_points)
        self._last: tuple[dict[tuple[str, ...], object], Hooks] | None = None

    def get_all(self) -> Hooks:
        # catalogue lists the entry points once, on import, so only a registration can change the answer.
        if self._last is None or self._last[0] != catalogue.REGISTRY:
            self._last = dict(catalogue.REGISTRY), super().get_all()
        return dict(self._last[1])


def rebind() -> None:
    for name in ("msgpack_encoders", "msgpack_decoders"):
        # Older versions of srsly have no such registries, and nothing to search.
        if isinstance(getattr(srsly.msgpack, name, None), catalogue.Registry):
            WHILE_ACTIVE.wrap(srsly.msgpack, name, _RememberingRegistry)
