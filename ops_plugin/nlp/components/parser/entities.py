"""The entity recognizer."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial

import numpy
import spacy.pipeline
from spacy.attrs import ENT_IOB, ENT_KB_ID, ENT_TYPE, IS_SPACE, SENT_START
from spacy.errors import Errors
from spacy.tokens import Doc
from spacy.training import Example

from ....arrays import offsets_of
from ....ops.fused.decode import BILUO
from ....ops.fused.oracle import Lessons
from ....ops.support.checks import I64
from ....upstream.spacy_internals import add_labels_of
from ...tokens.columns import Tokens, as_docs, as_tokens
from ...tokens.docs import IOB_INSIDE, IOB_OUTSIDE, IOB_START, IOB_UNKNOWN
from ...training.alignment import frozen
from ...training.example_cache import Arrays
from . import golds
from .initializing import CountedLabels
from .moves import Classes
from .training import HasGold, Training

# Where `Biluo::Preset` in kernels/biluo.cuh reads each fact. The lowest two bits are ENT_IOB.
_SPACE_BIT, _SENTENCE_BIT, _FIRST_LABEL_BIT = 2, 3, 4
# The label's number for an entity that is known to be wrong, and that no class could make anyway.
_NO_CLASS = -1


class _EntityClasses(Classes):
    @cached_property
    def settled_types(self) -> set[int]:
        """The labels that are known to have all their classes. spaCy adds missing ones as it meets them."""
        return set()

    @cached_property
    def types(self) -> numpy.ndarray:
        """The distinct labels' ids, in order. The kernel knows a label by its place here, and 0 is none."""
        return numpy.array(sorted({0, *self.label_ids.tolist()}), "uint64")

    @cached_property
    def plain_annotations(self) -> numpy.ndarray:
        """The ENT_IOB and ENT_TYPE for each result of the kernel, on a token that came with no entity."""
        rows = [(iob, label) for label in self.types.tolist() for iob in (IOB_INSIDE, IOB_START)]
        return numpy.array([(IOB_OUTSIDE, 0), *rows[1:]], "uint64").T

    @cached_property
    def label_numbers(self) -> dict[int, int]:
        return {label: number for number, label in enumerate(self.types.view(I64).tolist())}


class EntityRecognizer(CountedLabels, Training[_EntityClasses], spacy.pipeline.EntityRecognizer):
    _system, _move_letters, _feature_counts, _classes_type = BILUO, golds.ENTITY_MOVES, (3, 6), _EntityClasses
    _writes = ENT_TYPE, ENT_IOB, ENT_KB_ID
    _preset_attributes = ENT_TYPE, ENT_IOB, ENT_KB_ID, IS_SPACE, SENT_START

    def _ensure_labels_are_added(self, docs: Iterable[Doc]) -> None:
        """spaCy's method numbers new labels in the order of a set, which changes with PYTHONHASHSEED."""
        for label in sorted({label for doc in docs for label in self.moves.get_doc_labels(doc)}):
            self.add_label(label)

    def _has_preset_labels(self, presets: numpy.ndarray) -> bool:
        types = presets[:, 0]
        return not numpy.count_nonzero(types) or self._classes().settled_types >= _labels_in(types)

    def _add_preset_labels(self, docs: Tokens | Sequence[Doc], presets: numpy.ndarray) -> None:
        if not self._has_preset_labels(presets):
            add_labels_of(self, as_docs(docs))
            self._classes().settled_types.update(_labels_in(presets[:, 0]))

    def _encode(self, classes: _EntityClasses, presets: numpy.ndarray) -> numpy.ndarray:
        types, iob, _, is_space, sentence_starts = presets.T
        codes = iob | is_space << _SPACE_BIT | (sentence_starts == 1).astype("uint64") << _SENTENCE_BIT
        if numpy.count_nonzero(types):
            codes |= classes.types.searchsorted(types).astype("uint64") << _FIRST_LABEL_BIT
        return codes

    def _write(
        self, tokens: Tokens, classes: _EntityClasses, presets: numpy.ndarray, results: numpy.ndarray
    ) -> None:
        if not numpy.count_nonzero(presets[:, :3]):
            iob, types = classes.plain_annotations[:, results[:, 0]]
            tokens.write(ENT_IOB, iob)
            return tokens.write(ENT_TYPE, types)
        old_types, old_iob, old_kb_ids, _, _ = presets.T
        type_numbers, is_start = numpy.divmod(results[:, 0], 2)
        is_found = results[:, 0] > 0
        iob = numpy.where(is_found, numpy.where(is_start, IOB_START, IOB_INSIDE).view("uint64"), old_iob)
        types = numpy.where(is_found, classes.types[type_numbers], old_types)
        if old_iob.any():
            _restart_broken_entities(iob, types, tokens.lengths)
        iob[iob == IOB_UNKNOWN] = IOB_OUTSIDE
        tokens.write(ENT_IOB, iob)
        tokens.write(ENT_TYPE, types)
        if old_kb_ids.any():
            # As in spaCy, a new entity takes the knowledge-base id of its first token.
            tokens.write(ENT_KB_ID, numpy.where(is_found, old_kb_ids[_latest_start(is_start)], old_kb_ids))

    def _add_gold_labels(self, examples: Sequence[Example]) -> None:
        docs = [example.predicted for example in examples] + [example.reference for example in examples]
        self._add_preset_labels(docs, as_tokens(docs).rows([ENT_TYPE]))

    def _gold_test(self, example: Example) -> HasGold:
        """spaCy's test aligns the docs, so it is asked only about a stretch with no annotated token."""
        iob = example.reference.to_array(ENT_IOB)
        if len(iob) and len(example) and iob.all():
            return lambda *bounds: True
        find, key = partial(golds.annotated_tokens, moves=self.moves), self.moves.neg_key
        has_any, is_annotated = self._golds.recall(example, find, [ENT_IOB], key)
        aligned = cache(partial(frozen, example))

        def has_gold(*bounds: int) -> bool:
            if not bounds:
                return bool(has_any)
            return bool(is_annotated[slice(*bounds)].any()) or self.moves.has_gold(aligned(), *bounds)

        return has_gold

    def _gold_of(self, example: Example) -> Arrays:
        make = partial(golds.gold_entities, moves=self.moves)
        return self._golds.recall(example, make, [ENT_IOB, ENT_TYPE], self.moves.neg_key)

    def _encode_gold(self, classes: _EntityClasses, lessons: Lessons) -> None:
        for rows in (lessons.gold, lessons.links):
            labels = rows[:, golds.LABEL].tolist()
            rows[:, golds.LABEL] = [classes.label_numbers.get(label, _NO_CLASS) for label in labels]

    def _check_path(self, fronts: numpy.ndarray) -> None:
        if not len(fronts) or fronts[-1] != -1:
            raise ValueError(Errors.E024)


def _labels_in(types: numpy.ndarray) -> set[int]:
    return set(types[types != 0].tolist())


def _latest_start(is_start: numpy.ndarray) -> numpy.ndarray:
    """For each token, the last one up to it that starts an entity."""
    return numpy.maximum.accumulate(numpy.arange(len(is_start)) * is_start)


def _restart_broken_entities(iob: numpy.ndarray, types: numpy.ndarray, lengths: numpy.ndarray) -> None:
    """What is left of a preset entity, where a new one cut into it, gets a start of its own."""
    is_in_entity = (iob == IOB_INSIDE) | (iob == IOB_START)
    continues_previous = is_in_entity[:-1] & (types[1:] == types[:-1])
    is_broken = numpy.zeros(len(iob) + 1, bool)
    is_broken[1:-1] = (iob[1:] == IOB_INSIDE) & ~continues_previous
    # spaCy leaves the first token of each doc as it is.
    is_broken[offsets_of(lengths)] = False
    iob[is_broken[:-1]] = IOB_START
