"""Finds the data that a pipeline's code names in the user's own modules, so that workers can be given it.

A forked worker has all that the program has put in its modules. A spawned one imports them afresh, and
would find a set of words to redact as empty as it was when the program began.
"""

import dis
import inspect
import io
import logging
import os
import re
import site
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import EnumMeta
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

from ...upstream.spawn_data import can_be_imported
from .pickling import survey

# The state of these belongs to their process. Their code is not the user's, wherever it is installed.
_OUR_STACK = {
    *("ops_plugin", "spacy", "spacy_curated_transformers", "spacy_legacy", "spacy_transformers", "thinc"),
    *sys.stdlib_module_names,
} - {"__main__"}
# The attributes in which decorators and descriptors keep a function.
_WRAPPED = ("__wrapped__", "__func__", "fget", "fset", "func")
# A constant may be the argument of `getattr`.
_NAMING_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "LOAD_CONST"}
_CONTAINERS = (set, list, dict)


class LeftBehind:
    """Stands in a worker for something that cannot be pickled."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(self._reason)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(vars(self).get("_reason", name))


class _Key(NamedTuple):
    key: object


class Place(NamedTuple):
    """The way from a module to a value. A step is an attribute's name, or the key of an item."""

    module: str
    steps: tuple[str | _Key, ...] = ()

    def __str__(self) -> str:
        return self.module + "".join(f".{s}" if isinstance(s, str) else f"[{s.key!r}]" for s in self.steps)

    def then(self, *steps: str | _Key) -> "Place":
        return Place(self.module, (*self.steps, *steps))

    def get(self) -> Any:
        value: Any = import_module(self.module)
        for step in self.steps:
            if isinstance(step, _Key):
                value = value[step.key]
            else:
                value = vars(value)[step] if isinstance(value, type) else getattr(value, step)
        return value

    def put(self, value: object) -> None:
        """Does nothing if this process lacks the owner, which `_imported` has then warned of."""
        *way, last = self.steps
        with suppress(AttributeError, LookupError, TypeError):
            owner = Place(self.module, tuple(way)).get()
            if isinstance(last, _Key):
                owner[last.key] = value
            elif isinstance(owner, type):
                setattr(owner, last, value)
            else:
                # A frozen dataclass would refuse `setattr`.
                object.__setattr__(owner, last, value)


Values = list[tuple[Place, object]]


def install(values: Values) -> None:
    for place, value in values:
        if not isinstance(value, LeftBehind):
            place.put(value)


class _Imported:
    """Arrives as whatever the receiver's own import has put in that place."""

    def __init__(self, place: Place, value: object) -> None:
        self._arguments = place, type(value).__name__, type(value) if _is_marker(value) else None

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _imported, self._arguments


def _imported(place: Place, type_name: str, marker_type: type | None) -> object:
    reason = f"{place} is a {type_name}, which cannot be pickled, and importing {place.module} makes none"
    try:
        value = place.get()
    except (AttributeError, LookupError, TypeError):
        value = LeftBehind(reason)
    if type(value).__name__ == type_name:
        return value
    if marker_type:
        return object.__new__(marker_type)
    warnings.warn(f"this worker lacks something: {reason}. Make it on import", RuntimeWarning, stacklevel=1)
    return value


def _is_marker(value: object) -> bool:
    """Whether it has no contents, so that code can only ask whether something is this very object."""
    cls: Any = type(value)
    return cls is object or (cls.__new__ is object.__new__ and getattr(value, "__dict__", None) == {})


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]


def may_be_users(code: object) -> bool:
    return _package_of(getattr(code, "__module__", "builtins")) not in _OUR_STACK


def _place_of(code: Any) -> Place | None:
    """Where an import puts this class or function, if it does."""
    if code.__module__ in sys.modules:
        place = Place(code.__module__, tuple(code.__qualname__.split(".")))
        with suppress(AttributeError, LookupError):
            return place if place.get() is code else None
    return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _installed_paths() -> tuple[str, ...]:
    """The path of every installed module starts with one of these.

    `pip install --target` fills a folder that may hold the user's own modules too, so its records decide.
    """
    usual = (*site.getsitepackages(), site.getusersitepackages())
    paths = set(usual)
    for package in distributions(path=[folder for folder in sys.path if folder not in usual]):
        # A record starts with a file's path. Those of scripts lead out of the folder, and start with a dot.
        names = set(re.findall(r"^\w[^,/]*/?", package.read_text("RECORD") or "", re.MULTILINE))
        paths.update(os.path.join(os.path.abspath(str(package.locate_file(""))), name) for name in names)
    return tuple(paths)


class ModuleData:
    """Follows the names in all of the user's code that `root` holds.

    values: Each place that the code names, and what is in it. A worker must `install` them.
    stand_ins: What to pickle in place of the loggers, locks and the like, by their ids.
    """

    def __init__(self, root: object, authors: Iterable[object], sent_anyway: Iterable[object] = ()) -> None:
        """An installed package counts as the user's own if it has defined any of the `authors`."""
        self.values: Values = []
        self.stand_ins: dict[int, object] = {}
        self._packages = {_package_of(getattr(each, "__module__", None)) for each in authors}
        self._libraries = _installed_paths()
        self._sent_anyway = list(sent_anyway)
        self._read: dict[int, object] = {}
        self._visited: set[Place] = set()
        # Which attributes of which object some code will ask for is unknown, so each is asked for all.
        self._owners: list[tuple[Place, object]] = []
        self._attributes: set[str] = set()
        self._read_all(survey(root).objects)
        n_visited = -1
        while n_visited < len(self._visited):
            n_visited = len(self._visited)
            for place, owner in self._owners:
                self._visit_attributes(place, owner)

    def _is_own(self, module: object) -> bool:
        package = _package_of(module)
        path = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        is_installed = path.startswith(self._libraries) and package != "__main__"
        return package not in _OUR_STACK and (package in self._packages or not is_installed)

    def _visit_attributes(self, place: Place, owner: object) -> None:
        is_library = isinstance(owner, ModuleType) and not self._is_own(owner.__name__)
        attributes = vars(owner)
        for name in sorted(self._attributes & attributes.keys()):
            value = attributes[name]
            if isinstance(owner, type) and hasattr(type(value), "__get__"):
                continue
            # A library's numbers and flags may describe its process, such as whether it has started CUDA.
            if not is_library or isinstance(value, (ModuleType, *_CONTAINERS)):
                self._visit(place.then(name), value)

    def _visit(self, place: Place, value: Any) -> None:
        if place in self._visited:
            return
        self._visited.add(place)
        if isinstance(value, ModuleType):
            self._read_code(None, value)
            return
        objects, can_be_pickled = survey(value, self._sent_anyway)
        is_library_marker = _is_marker(value) and not self._is_own(type(value).__module__)
        if can_be_pickled and not is_library_marker and not isinstance(value, logging.Logger | io.IOBase):
            # A function or class that the import puts here needs no sending.
            if not (isinstance(value, type | FunctionType) and _place_of(value) == place):
                self.values.append((place, value))
        else:
            self._leave_to_import(place, value)
        self._read_code(place, value)
        self._read_all(objects)

    def _leave_to_import(self, place: Place, value: Any) -> None:
        """The worker keeps what its own import makes, but gets the parts that can be pickled."""
        if isinstance(value, dict):
            for key, item in list(value.items()):
                if isinstance(key, str | int):
                    self._visit(place.then(_Key(key)), item)
        elif can_be_imported(place.module) and not isinstance(value, list | tuple | set):
            self.stand_ins.setdefault(id(value), _Imported(place, value))
            self.values.append((place, value))
            if self._is_own(type(value).__module__) and hasattr(value, "__dict__"):
                self._owners.append((place, value))

    def _read_all(self, objects: Iterable[object]) -> None:
        for each in objects:
            if isinstance(each, type | FunctionType):
                self._read_code(_place_of(each), each)
            elif isinstance(each, ModuleType) or "__wrapped__" in getattr(each, "__dict__", ()):
                self._read_code(None, each)

    def _read_code(self, place: Place | None, value: Any) -> None:
        """Code with no place is pickled whole, with its closure or its class attributes."""
        if id(value) in self._read:
            return
        self._read[id(value)] = value
        if isinstance(value, ModuleType):
            if _package_of(value.__name__) not in _OUR_STACK and value.__name__ in sys.modules:
                self._owners.append((Place(value.__name__), value))
        elif isinstance(value, type):
            self._read_class(place, value)
        else:
            if isinstance(value, FunctionType):
                self._read_function(place, value)
            for name in _WRAPPED:
                if inspect.getattr_static(value, name, None) and callable(
                    inner := getattr(value, name, None)
                ):
                    self._read_code(place and place.then(name), inner)

    def _read_class(self, place: Place | None, cls: type) -> None:
        if not self._is_own(cls.__module__):
            return
        self._read_all(cls.__bases__)
        for name, member in list(vars(cls).items()):
            if hasattr(type(member), "__get__"):
                self._read_code(place and place.then(name), member)
        if place and not isinstance(cls, EnumMeta):
            self._owners.append((place, cls))

    def _read_function(self, place: Place | None, function: FunctionType) -> None:
        module = function.__globals__.get("__name__")
        is_own = self._is_own(module) and module in sys.modules
        for i, cell in enumerate(function.__closure__ or ()):
            # The cell may be empty.
            with suppress(ValueError):
                if is_own and place:
                    self._visit(place.then("__closure__", _Key(i), "cell_contents"), cell.cell_contents)
                elif isinstance(cell.cell_contents, FunctionType):
                    self._read_code(None, cell.cell_contents)
        if not is_own:
            return
        for name, defaults in (
            ("__defaults__", function.__defaults__ or ()),
            ("__kwdefaults__", (function.__kwdefaults__ or {}).values()),
        ):
            if place and any(
                isinstance(d, _CONTAINERS) or self._is_own(type(d).__module__) for d in defaults
            ):
                self._visit(place.then(name), getattr(function, name))
            self._read_all(defaults)
        for instruction in _instructions(function.__code__):
            operation, name = instruction.opname, instruction.argval
            if operation in ("LOAD_GLOBAL", "LOAD_NAME"):
                if name in function.__globals__ and not name.startswith("__"):
                    self._visit(Place(str(module), (name,)), function.__globals__[name])
            elif operation == "IMPORT_NAME":
                self._read_imports(name, function.__globals__.get("__package__"))
            elif operation in _NAMING_ATTRIBUTES and isinstance(name, str) and not name.startswith("__"):
                self._attributes.add(name)

    def _read_imports(self, name: str, package: str | None) -> None:
        """Each module that an import inside a function may mean, with any number of leading dots."""
        levels = range(1, package.count(".") + 2) if package else ()
        names = [name, _package_of(name), *(resolve_name("." * level + name, package) for level in levels)]
        self._read_all(sys.modules[each] for each in names if each in sys.modules)
