"""A pickle that keeps all of spaCy's objects, wherever they are, and that two processes can share objects by.

Sender and receiver each hold a list of shared objects, in which the same place means the same thing: the
parent's vocabulary, say, and the worker's copy of it. A pickle names such an object by its place. So a doc
comes back on the parent's own vocabulary, and a hook that is a component's method on the parent's component.
"""

import copyreg
import io
import os
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MemberDescriptorType
from typing import IO, Any, NamedTuple

import numpy
from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.language import Language
from spacy.lexeme import Lexeme
from spacy.lookups import Lookups
from spacy.matcher import DependencyMatcher, Matcher, PhraseMatcher
from spacy.pipeline import Pipe
from spacy.strings import StringStore
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc, MorphAnalysis, Span, SpanGroup, Token
from spacy.util import SimpleFrozenDict, SimpleFrozenList
from spacy.vectors import Vectors
from spacy.vocab import Vocab
from srsly import cloudpickle
from thinc.api import Model

from ...device.base import Device
from ...upstream import private_state
from ...upstream.private_state import NATIVE_HANDLES, ArcEager, BiluoPushDown, SpanGroups, Underscore
from . import doc_recipes, rule_recipes, vocab_recipes
from .copies import Completion, Omission
from .recipes import Recipe
from .token_tables import OutgoingTable

_Describe = Callable[[Any], Recipe]

_RECIPES: dict[type, _Describe] = {
    Vocab: vocab_recipes.for_vocab,
    Vectors: vocab_recipes.for_vectors,
    Lexeme: vocab_recipes.for_lexeme,
    MorphAnalysis: vocab_recipes.for_analysis,
    KnowledgeBase: vocab_recipes.for_knowledge_base,
    InMemoryLookupKB: vocab_recipes.for_lookup_knowledge_base,
    Tokenizer: rule_recipes.for_tokenizer,
    Matcher: rule_recipes.for_matcher,
    PhraseMatcher: rule_recipes.for_phrase_matcher,
    DependencyMatcher: rule_recipes.for_dependency_matcher,
    ArcEager: partial(rule_recipes.for_moves, ArcEager),
    BiluoPushDown: partial(rule_recipes.for_moves, BiluoPushDown),
    SimpleFrozenDict: partial(rule_recipes.for_frozen, SimpleFrozenDict, dict),
    SimpleFrozenList: partial(rule_recipes.for_frozen, SimpleFrozenList, list),
    Token: doc_recipes.for_token,
    Span: doc_recipes.for_span,
    SpanGroup: doc_recipes.for_group,
    SpanGroups: doc_recipes.for_groups,
}
# For `pickle` and `deepcopy`: how to complete the copy that spaCy's own pickle gives of each class.
_OMISSIONS: dict[type, Callable[[Any], tuple[Callable[[Any, Any], None], object]]] = {
    Vocab: vocab_recipes.omitted_from_vocab,
    Vectors: vocab_recipes.omitted_from_vectors,
    Tokenizer: rule_recipes.omitted_from_tokenizer,
    Matcher: rule_recipes.omitted_from_matcher,
    ArcEager: rule_recipes.omitted_from_moves,
    BiluoPushDown: rule_recipes.omitted_from_moves,
}
# What a doc may refer to, but does not own.
_SHARED_TYPES = (
    Language,
    Vocab,
    StringStore,
    Vectors,
    Lookups,
    Tokenizer,
    Pipe,
    Model,
    KnowledgeBase,
    Matcher,
)


class Unpicklable(TypeError):
    """Names the object that stopped a pickle."""


def dumps(
    value: object,
    shared: Sequence[object] = (),
    *,
    also_share: Iterable[object] = (),
    stand_ins: Mapping[int, object] | None = None,
    download_from: Device | None = None,
) -> tuple[bytes, list[object]]:
    """The pickle, and the sender's list of shared objects once the receiver has read it.

    also_share: Objects to share if the value holds them, whatever their types.
    stand_ins: What to send in place of some objects, by their ids.
    download_from: The device whose arrays should arrive as NumPy's.
    """
    file = io.BytesIO()
    tables = doc_recipes.tables_for(value if isinstance(value, list) else ())
    pickler = _Pickler(file, shared, also_share, stand_ins or {}, download_from, tables)
    try:
        pickler.dump(value)
    except Exception as error:
        culprit = f"{pickler.latest_type.__module__}.{pickler.latest_type.__qualname__}"
        raise Unpicklable(f"a {culprit} cannot be pickled ({error})") from error
    # The pickler remembers what it has written, so these are only references.
    newly_shared = list(pickler.newly_shared)
    pickler.dump(newly_shared)
    return file.getvalue(), [*shared, *newly_shared]


def loads(data: bytes, shared: Sequence[object] = ()) -> tuple[Any, list[object]]:
    """The value, and the receiver's list of shared objects."""
    unpickler = _Unpickler(data, shared)
    value = unpickler.load()
    return value, [*shared, *unpickler.load()]


class Survey(NamedTuple):
    objects: list[object]  # All but the built-in numbers, strings and containers.
    can_be_pickled: bool


def survey(value: object, left_out: Sequence[object] = (), *, code_by_name: bool = False) -> Survey:
    """What a pickle of the value would hold, without the cost of copying its arrays.

    code_by_name: Leave out what the functions and classes of `__main__` refer to, as `pickle` itself does.
    """
    with open(os.devnull, "wb") as nowhere:
        surveyor = _Surveyor(nowhere, left_out, code_by_name)
        try:
            surveyor.dump(value)
        except Exception:
            # An object's own way of pickling can raise anything.
            surveyor.can_be_pickled = False
    return Survey(surveyor.objects, surveyor.can_be_pickled)


def omissions(nlp: Language | None) -> list[Omission]:
    """What spaCy's own pickles leave out of the objects in a pipeline."""
    objects = survey(nlp, code_by_name=True).objects
    parts = {id(part): part for part in objects if type(part) in _OMISSIONS}
    return [(part, *_OMISSIONS[type(part)](part)) for part in parts.values()]


class _Pickler(cloudpickle.CloudPickler):
    def __init__(
        self,
        file: IO[bytes],
        shared: Sequence[object],
        also_share: Iterable[object],
        stand_ins: Mapping[int, object],
        download_from: Device | None,
        tables: Mapping[int, OutgoingTable],
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.newly_shared: list[object] = []
        self.latest_type: type = object
        self._places = {id(value): place for place, value in enumerate(shared)}
        self._also_share = set(map(id, also_share))
        self._stand_ins = stand_ins
        self._device = (
            download_from if download_from and download_from.array_type is not numpy.ndarray else None
        )
        for_doc: _Describe = partial(doc_recipes.for_doc, tables)
        self._recipes = {**_RECIPES, Doc: for_doc}
        self._recipe_by_type: dict[type, _Describe | None] = {}

    def reducer_override(self, value: Any) -> Any:
        cls = self.latest_type = type(value)
        if id(value) in self._places:
            return _shared_object, (self._places[id(value)],)
        if id(value) in self._stand_ins:
            return _itself, (self._stand_ins[id(value)],)
        if self._device and isinstance(value, self._device.array_type):
            return _itself, (self._device.download(value),)
        if cls is Completion:
            # The recipes leave nothing out.
            return Completion, (value.nlp,)
        if cls is Underscore:
            return getattr, (private_state.owner_of_underscore(value), "_")
        if (code := super().reducer_override(value)) is not NotImplemented:
            # This function or class goes by value. If it came back so, it would overwrite the original.
            self.newly_shared.append(value)
            return code
        if issubclass(cls, _SHARED_TYPES) or id(value) in self._also_share:
            self.newly_shared.append(value)
        if cls not in self._recipe_by_type:
            self._recipe_by_type[cls] = _find_recipe(cls, self._recipes)
        if (describe := self._recipe_by_type[cls]) is None:
            return NotImplemented
        recipe = describe(value)
        if issubclass(cls, SpanGroup | SpanGroups):
            # A group holds its doc weakly. The list keeps the doc alive without sharing it.
            self.newly_shared.append([recipe.arguments[0]])
        state = (_python_state(value, recipe.rebuilt), recipe.fill, recipe.state)
        return recipe.build, (cls, *recipe.arguments), state, None, None, _set_state


class _Surveyor(_Pickler):
    """Goes on past whatever cannot be pickled."""

    def __init__(self, file: IO[bytes], left_out: Sequence[object], code_by_name: bool) -> None:
        super().__init__(file, left_out, (), {}, None, {})
        self._code_by_name = code_by_name
        self.objects: list[object] = []
        self.can_be_pickled = True

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType)
        is_named = is_code and value.__module__ == "__main__" and "<" not in value.__qualname__
        if hasattr(type(value), "__dlpack__") or (self._code_by_name and is_named):
            return tuple, ()
        self.objects.append(value)
        if not isinstance(value, io.IOBase):
            with suppress(Exception):
                reduced = super().reducer_override(value)
                if reduced is not NotImplemented or is_code:
                    return reduced
                reduce = self.dispatch_table.get(type(value))
                return reduce(value) if reduce else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        self.can_be_pickled = False
        return tuple, ([type(value)],)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._shared.__getitem__ if found is _shared_object else found


def _shared_object(place: int) -> object:
    raise pickle.UnpicklingError("only this module's `loads` has the list of shared objects")


def _itself(value: object) -> object:
    return value


def _find_recipe(cls: type, recipes: Mapping[type, _Describe]) -> _Describe | None:
    """The recipe of the nearest base class, unless a subclass on the way says how to pickle itself."""
    for base in cls.__mro__:
        if base in recipes:
            return recipes[base]
        # These go by name, so that their languages need not be imported.
        if handles := NATIVE_HANDLES.get(f"{base.__module__}.{base.__qualname__}"):
            return partial(rule_recipes.for_native_tokenizer, base, handles)
        if {"__reduce__", "__reduce_ex__"} & vars(base).keys() or base in copyreg.dispatch_table:
            return None
    return None


def _python_state(instance: object, rebuilt: Iterable[str]) -> object:
    """What a class written in Python adds to the fields of spaCy's C class."""
    cls: Any = type(instance)
    if cls in (Doc, Span, Token, SpanGroup):
        return None
    if getattr(cls, "__getstate__", None) is not getattr(object, "__getstate__", None):
        return cls.__getstate__(instance)
    slots = {
        name: getattr(instance, name)
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and hasattr(instance, name)
    }
    attributes = getattr(instance, "__dict__", {}) | slots
    return {name: value for name, value in attributes.items() if name not in rebuilt}


def _set_state(instance: Any, state: tuple[Any, Callable[[Any, Any], None], Any]) -> None:
    python_state, fill, contents = state
    # This comes first, since filling may call a subclass's methods.
    if python_state:
        _set_python_state(instance, python_state)
    fill(instance, contents)


def _set_python_state(instance: Any, state: Any) -> None:
    # Cython gives some classes a `__setstate__` of its own, which expects another state.
    if isinstance(getattr(type(instance), "__setstate__", None), FunctionType):
        instance.__setstate__(state)
        return
    for name, value in state.items():
        object.__setattr__(instance, name, value)
