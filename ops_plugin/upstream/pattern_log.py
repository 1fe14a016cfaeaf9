"""Records each of a Matcher's patterns as it was when it was added.

A Matcher compiles a pattern at once, into a form that cannot be read. The patterns that it lists are the
caller's own lists and dicts, which may have been edited since.
"""

import pickle
from collections import UserList
from collections.abc import Callable, Iterable
from typing import Any

from spacy.matcher import Matcher
from spacy.pipeline import attributeruler, entityruler, span_ruler

from .rebinding import WHILE_ACTIVE

Pattern = list[dict[Any, Any]]


class PatternLog(dict[int, str | None]):
    """Takes the place of a Matcher's table of greedy filters, which is neither pickled nor saved.

    `Matcher.add` ends by setting the key's filter and then extending the key's list of patterns. The first
    of those steps lets us intercept the second, while all that spaCy shows or saves stays plain.
    """

    def __init__(self, matcher: Any) -> None:
        super().__init__(matcher._filter)
        self._listed: dict[int, Any] = matcher._patterns
        # By key, the matcher's own list and a pickle of each pattern, which is the quickest deep copy.
        self._copies: dict[int, tuple[list[Pattern], list[bytes]]] = {}
        # Both counts include what has been removed since.
        self._n_additions = self.n_patterns = 0
        self.is_complete = True
        for key, patterns in self._listed.items():
            self.record(key, patterns, patterns)

    def __setitem__(self, key: int, greedy: str | None) -> None:
        super().__setitem__(key, greedy)
        self._listed[key] = _Interceptor(self, key, self._listed[key])

    def record(self, key: int, listed: list[Pattern], patterns: list[Pattern]) -> None:
        self._listed[key] = listed
        # A key that was removed comes back with a new list.
        if key not in self._copies or self._copies[key][0] is not listed:
            self._copies[key] = listed, []
        try:
            self._copies[key][1].extend(map(pickle.dumps, patterns))
        except (pickle.PicklingError, AttributeError, TypeError):
            self.is_complete = False
        self._n_additions += 1
        self.n_patterns += len(patterns)
        if len(self._copies) > 2 * len(self._listed):
            self._copies = {each: self._copies[each] for each in self._listed}

    @property
    def version(self) -> tuple[int, int]:
        """Changes with every `add` and `remove`."""
        return self._n_additions, len(self._listed)

    def patterns(self) -> dict[int, list[Pattern]]:
        """New copies, by key. The log must be complete."""
        return {key: list(map(pickle.loads, self._copies[key][1])) for key in list(self._listed)}


class _Interceptor(UserList[Pattern]):
    """Stands in for a key's list of patterns until `Matcher.add` extends it."""

    def __init__(self, log: PatternLog, key: int, listed: list[Pattern]) -> None:
        self._log, self._key, self.data = log, key, listed

    def extend(self, other: Iterable[Pattern]) -> None:
        patterns = list(other)
        self.data.extend(patterns)
        self._log.record(self._key, self.data, patterns)


def log_of(matcher: Any) -> PatternLog | None:
    return matcher._filter if type(matcher._filter) is PatternLog else None


def start_log(matcher: Any, *, is_unedited: bool = False) -> None:
    """A matcher that has patterns already gets a log only if the caller knows that none has been edited."""
    if type(matcher) is Matcher and log_of(matcher) is None and (is_unedited or not len(matcher)):
        matcher._filter = PatternLog(matcher)  # type: ignore[attr-defined]


def log_patterns_of_new_rulers() -> None:
    """Until `deactivate`, each Matcher that a ruler makes has a log from the start."""

    def logging(make: Callable[..., Matcher]) -> Callable[..., Matcher]:
        def make_with_log(*arguments: object, **options: object) -> Matcher:
            matcher = make(*arguments, **options)
            start_log(matcher)
            return matcher

        return make_with_log

    for module in (attributeruler, entityruler, span_ruler):
        WHILE_ACTIVE.wrap(module, "Matcher", logging)
