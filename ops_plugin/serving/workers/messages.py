"""What passes between the parent and a worker: the pipeline once, then batches of texts and of docs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from spacy.language import Language
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import Model

from ...device.base import Device
from ...upstream import private_state
from ...upstream.private_state import Stage
from . import module_data
from .copies import leave_copies_to_spacy
from .module_data import LeftBehind, ModuleData
from .pickling import Unpicklable, dumps, loads


@dataclass
class Pipeline:
    """What a worker runs, with the state of the parent's process that it depends on."""

    # It has no components, so that a disabled one stays behind unless an enabled one leads to it.
    nlp: Language
    stages: list[Stage]
    # The first docs' own vocabularies, if any. Each would otherwise travel with every batch.
    vocabs: list[Vocab]
    extensions: dict[str, dict[str, tuple[object, ...]]]
    stop_words: set[str]
    last_model_id: int
    module_values: module_data.Values = field(default_factory=list)

    def install(self) -> None:
        module_data.install(self.module_values)
        private_state.set_extensions(self.extensions)
        # The language's module has this set too, so it changes in place.
        stop_words, wanted = self.nlp.Defaults.stop_words, set(self.stop_words)
        if stop_words != wanted and isinstance(stop_words, set):
            stop_words.clear()
            stop_words.update(wanted)
        else:
            self.nlp.Defaults.stop_words = self.stop_words
        # A layer that the worker makes must not get the id of one that it was sent.
        Model.global_id = max(Model.global_id, self.last_model_id)
        self.lend_strings(self.vocabs)

    def lend_strings(self, arrivals: Iterable[object]) -> None:
        """Lets the input docs' own vocabularies read the labels that the components give those docs."""
        for vocab in arrivals:
            if isinstance(vocab, Vocab) and vocab is not self.nlp.vocab:
                for string in self.nlp.vocab.strings:
                    vocab.strings.add(string)


def pack_pipeline(
    nlp: Language, stages: list[Stage], vocabs: Iterable[Vocab] = ()
) -> tuple[bytes, list[object]]:
    """A pickle of a `Pipeline`, and the parent's list of shared objects."""
    bare = private_state.without_components(nlp)
    leave_copies_to_spacy(bare)
    pipeline = Pipeline(
        bare,
        stages,
        list(vocabs),
        private_state.extensions(),
        nlp.Defaults.stop_words,
        Model.global_id,
    )
    members = [nlp.tokenizer, *(component for _, component in nlp.components)]
    accessors = [each for known in pipeline.extensions.values() for parts in known.values() for each in parts]
    data = ModuleData(pipeline, [nlp, *members, *accessors], sent_anyway=[nlp, nlp.vocab, *members])
    pipeline.module_values = data.values
    first_fault = partial(_first_fault, others=[nlp, nlp.vocab, *members], stand_ins=data.stand_ins)
    try:
        return dumps(pipeline, also_share=members, stand_ins=data.stand_ins)
    except Unpicklable:
        if fault := first_fault(_needed_parts(nlp, pipeline)):
            raise TypeError(
                f"Workers on a GPU get the pipeline by pickle, but {fault}. "
                "Disable the component or extension that holds this, or use n_process=1."
            ) from None
    left_behind = {
        id(component): LeftBehind(f"This worker lacks a component: {fault}.")
        for name, component in nlp.components
        if (fault := first_fault({f"the disabled component {name!r}": component}))
    }
    return dumps(pipeline, also_share=members, stand_ins=data.stand_ins | left_behind)


def _needed_parts(nlp: Language, pipeline: Pipeline) -> dict[str, object]:
    components = dict(nlp.components)
    parts: dict[str, object] = {"the vocabulary": nlp.vocab, "the tokenizer": nlp.tokenizer}
    parts |= {f"nlp.{name}": value for name, value in vars(pipeline.nlp).items()}
    for stage in pipeline.stages:
        name = private_state.parts_of(stage)[0]
        parts |= {f"the component {name!r}": components[name], f"the options of {name!r}": stage}
    for owner, extensions in pipeline.extensions.items():
        parts |= {f"the extension {owner}._.{name}": value for name, value in extensions.items()}
    return parts | {f"vocabulary {i} of the input docs": vocab for i, vocab in enumerate(pipeline.vocabs)}


def _first_fault(
    parts: Mapping[str, object], others: Sequence[object], stand_ins: Mapping[int, object] | None = None
) -> str | None:
    """Names the first part that cannot be pickled. None is blamed for what it reaches through `others`."""
    for name, part in parts.items():
        try:
            dumps(part, [other for other in others if other is not part], stand_ins=stand_ins)
        except Unpicklable as error:
            return f"in {name}, {error}"
    return None


def pack_batch(
    batch: Sequence[object], shared: Sequence[object], download_from: Device | None = None
) -> tuple[bytes, list[object]]:
    """A pickle of texts or docs, and the sender's list of shared objects for the reply."""
    try:
        return dumps(batch, shared, download_from=download_from)
    except Unpicklable as error:
        docs = [doc for doc in batch if isinstance(doc, Doc)]
        faults = (_first_fault(_parts_of(doc), [*shared, *docs]) for doc in docs)
        fault = next(filter(None, faults), str(error))
        raise TypeError(
            f"Docs go to and from workers on a GPU by pickle, but {fault}. Remove it, or use n_process=1."
        ) from error


def _parts_of(doc: Doc) -> dict[str, object]:
    parts: dict[str, object] = {}
    for key, value in doc.user_data.items():
        extension = private_state.extension_name(key)
        parts[f"the extension {extension!r}" if extension else f"doc.user_data[{key!r}]"] = value
    parts |= {f"doc.spans[{key!r}]": group for key, group in doc.spans.items()}
    names = ("cats", "user_hooks", "user_span_hooks", "user_token_hooks", *private_state.DOC_CACHES)
    return parts | {f"doc.{name}": getattr(doc, name) for name in names}


def pack_error(error: Exception, shared: Sequence[object]) -> bytes | None:
    """None for an error that does not survive a pickle, as many with their own constructor do not."""
    try:
        data, _ = dumps(error, shared)
        loads(data, shared)
    except Exception:
        return None
    return data
