"""Gives an accelerated pipeline a class whose `pipe`, `__call__` and `update` see all its components."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, SupportsIndex, cast

from spacy.errors import Errors
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Optimizer

from ...fusion.in_use import InUse
from ...upstream.spacy_internals import ensure_doc, is_spacys_own, take_context
from ..component import Stage, is_doc_by_doc
from ..tokens.columns import Tokens
from .inputs import Inputs
from .run import run
from .streams import Member, has_own, stream
from .updating import only_reads_examples, update

ComponentOptions = dict[str, dict[str, Any]]


class Runner(Language):
    """It stands right before `Language` among a pipeline's bases, so a subclass's own methods still run.

    If someone has wrapped one of `Language`'s methods, that is called, and each component runs alone.
    """

    def __call__(
        self, text: str | Doc, *, disable: Iterable[str] = (), component_cfg: ComponentOptions | None = None
    ) -> Doc:
        with InUse(self):
            if not is_spacys_own(Language.__call__):
                return Language.__call__(self, text, disable=disable, component_cfg=component_cfg)
            doc, options = ensure_doc(self, text), component_cfg or {}
            members = [
                Member(name, each, options.get(name, {}))
                for name, each in self.pipeline
                if name not in disable
            ]
            return _annotate(self, members, doc)

    def pipe(  # type: ignore[override]
        self,
        texts: Iterable[Any],
        *,
        as_tuples: bool = False,
        batch_size: int | None = None,
        disable: Iterable[str] = (),
        component_cfg: ComponentOptions | None = None,
        n_process: int = 1,
    ) -> Iterator[Any]:
        # With tuples spaCy calls `pipe` a second time, which a subclass's or an instance's own one would see.
        if n_process != 1 or not is_spacys_own(Language.pipe) or (as_tuples and has_other_pipe(self)):
            options: Any = {"batch_size": batch_size, "disable": disable, "component_cfg": component_cfg}
            yield from Language.pipe(self, texts, as_tuples=as_tuples, n_process=n_process, **options)  # type: ignore[call-overload]
            return
        size = {"batch_size": self.batch_size if batch_size is None else batch_size}
        members = [
            Member(name, component, size | (component_cfg or {}).get(name, {}))
            for name, component in self.pipeline
            if name not in disable
        ]
        docs = stream(members, Inputs(self, texts, as_tuples), self.default_error_handler)
        # A `yield from` would close the caller's own generator with this one.
        for doc in docs:
            yield (doc, take_context(doc)) if as_tuples else doc

    def update(
        self,
        examples: Iterable[Example],
        _: object = None,
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
        component_cfg: ComponentOptions | None = None,
        exclude: Iterable[str] = (),
        annotates: Iterable[str] = (),
    ) -> dict[str, float]:
        has_options = _ is not None or component_cfg is not None or annotates
        is_usual = type(examples) is list and examples and not has_options
        with InUse(self):
            if is_usual and is_spacys_own(Language.update) and only_reads_examples(self):
                return update(self, examples, drop, sgd, {} if losses is None else losses, exclude)
        options: Any = {"component_cfg": component_cfg, "exclude": exclude, "annotates": annotates}
        return Language.update(self, examples, _, drop=drop, sgd=sgd, losses=losses, **options)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """The class was made at run time, so a pickle cannot name it."""
        make, arguments, *state = cast(tuple, object.__reduce_ex__(self, 2))
        if arguments[:1] != (type(self),):
            return make, arguments, *state
        return _remade, (make, own_class(self), *arguments[1:]), *state


def has_other_pipe(nlp: Language) -> bool:
    """Whether `nlp.pipe` is not the runner's, but that of a subclass, of the instance or of spaCy."""
    return has_own(nlp, "pipe") or type(nlp).pipe is not Runner.pipe


def _annotate(nlp: Language, members: list[Member], doc: Doc) -> Doc:
    while members:
        work = None
        if stages := _up_to_last_model(members):
            tokens = Tokens.of([doc])
            n_finished, unfinished = run(stages, tokens, 1)
            tokens.docs()
            del members[:n_finished]
            if not unfinished:
                continue
            work = unfinished.call
        doc = _call(nlp, members.pop(0), work, doc)
    return doc


def _up_to_last_model(members: list[Member]) -> list[Stage]:
    """The next run for one doc. Behind it the doc is written anyway, so each rule chooses its own way."""
    stages, n_taken = [], 0
    for _, component, options in members:
        if options or not isinstance(component, Stage):
            break
        stages.append(component)
        n_taken = n_taken if is_doc_by_doc(component) else len(stages)
    return stages[:n_taken]


def _call(nlp: Language, member: Member, work: Callable[[Doc], object] | None, doc: Doc) -> Doc:
    """One turn of the loop in spaCy's `Language.__call__`. `work` stands in for the component."""
    name, component, options = member
    if not callable(component):
        raise ValueError(Errors.E003.format(component=type(component), name=name))
    has_handler = hasattr(component, "get_error_handler")
    handler = component.get_error_handler() if has_handler else nlp.default_error_handler
    result: object = doc
    try:
        result = work(doc) if work else component(doc, **options)
    except KeyError as error:
        raise ValueError(Errors.E109.format(name=name)) from error
    except Exception as error:
        handler(name, component, [doc], error)
    if not isinstance(result, Doc):
        raise ValueError(Errors.E005.format(name=name, returned_type=type(result)))
    return result


@lru_cache(maxsize=256)
def _with_runner(own: type) -> type[Language]:
    bases = (Runner,) if own is Language else (own, Runner)
    names = {"__module__": own.__module__, "__qualname__": own.__qualname__, "__doc__": own.__doc__}
    return type(own)(own.__name__, bases, names)


def _remade(make: Callable[..., Language], own: type, *arguments: object) -> Language:
    return make(_with_runner(own), *arguments)


def own_class(nlp: Language) -> type:
    """The pipeline's class as it is without the runner."""
    if not isinstance(nlp, Runner):
        return type(nlp)
    first = type(nlp).__bases__[0]
    return Language if first is Runner else first


def add_runner(nlp: Language) -> None:
    nlp.__class__ = _with_runner(own_class(nlp))


def remove_runner(nlp: Language) -> None:
    nlp.__class__ = own_class(nlp)
