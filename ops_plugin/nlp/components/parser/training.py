"""The greedy update of the parser and the entity recognizer, whose loop over moves runs on the device."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy
from spacy.training import Example, validate_examples
from thinc.api import Model, Optimizer

from ....arrays import lengths_of, offsets_of, ranges
from ....fusion.batch import Batch
from ....fusion.record import device_of, on_card_of, record_of
from ....ops.dropout import draw
from ....ops.fused.exploring import Cut, Exploration, Learned
from ....ops.fused.oracle import Lessons, Oracle
from ....ops.support.checks import I32
from ....upstream.spacy_internals import other_objectives
from ....upstream.thinc_internals import set_dropout_rate
from ...tokens.columns import Tokens
from ...tokens.examples import ExampleBatch
from ...training.example_cache import Arrays
from . import state_scorer
from .decoding import ClassesT, Decoding, Snapshot
from .weights import backprop_table, encoder_of, network_of, token_vectors, upper_of

# Whether an example has gold annotation, as a whole or between two of its tokens.
HasGold = Callable[..., bool]


class _Usable(NamedTuple):
    """An example that has tokens and gold annotation."""

    place: int
    example: Example
    has_gold: HasGold


class Training(Decoding[ClassesT]):
    _update_only_reads = True

    def _gold_test(self, example: Example) -> HasGold:
        return partial(self.moves.has_gold, example)

    def _gold_of(self, example: Example) -> Arrays:
        """The arrays that golds.py describes."""
        raise NotImplementedError

    def _encode_gold(self, classes: ClassesT, lessons: Lessons) -> None:
        """Finishes the gold and the links in place, with what depends on the classes and the presets."""
        raise NotImplementedError

    def _add_gold_labels(self, examples: Sequence[Example]) -> None:
        """Makes classes for the examples' labels, where spaCy does."""

    def _check_path(self, fronts: numpy.ndarray) -> None:
        """Raises spaCy's error, if it has one, for an oracle that could not reach the doc's end."""

    def _check_steps(self, learned: Learned) -> None:
        """Raises spaCy's error, if it has one, for a state in which every move loses something."""

    def _model_of_docs(self) -> Model:
        return encoder_of(self.model)

    def _only_reads_examples(self) -> bool:
        return not other_objectives(self) and super()._only_reads_examples()

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        validate_examples(examples, "Parser.update")
        examples = ExampleBatch.of(examples)
        by_spacy = partial(self._stock.update, examples, drop=drop, sgd=sgd, losses=losses)
        tokens = examples.predicted
        if self._obstacle() or not tokens.n_tokens:
            return by_spacy()
        with on_card_of(self.model):
            self._add_gold_labels(examples)
            presets = tokens.rows(self._preset_attributes)
            if (snapshot := self._take_snapshot(tokens, presets)) is None:
                return by_spacy()
            losses = {} if losses is None else losses
            losses.setdefault(self.name, 0.0)
            for objective in other_objectives(self):
                objective.update(list(examples), drop=drop, sgd=sgd)
                tokens.reread()
            tests = map(self._gold_test, examples)
            usable = [_Usable(i, examples[i], has_gold) for i, has_gold in enumerate(tests) if has_gold()]
            if not usable:
                return losses
            set_dropout_rate(self.model, drop)
            loss = self._backprop(tokens, [each for each in usable if len(each.example)], snapshot, presets)
        if loss is not None:
            losses[self.name] += loss
            if sgd not in (None, False):
                self.finish_update(sgd)
        return losses

    def _draw_cut_size(self) -> int | None:
        """This takes the same number from Python's generator as spaCy does."""
        size = self.cfg["update_with_oracle_cut_size"]
        return int(random.uniform(size // 2, size * 2)) if size >= 1 else None

    def _backprop(
        self, tokens: Tokens, usable: list[_Usable], snapshot: Snapshot, presets: numpy.ndarray
    ) -> float | None:
        """Adds to the gradients and gives the loss, or None if there is nothing to learn from."""
        model, weights, cut_size = self.model, snapshot.weights, self._draw_cut_size()
        if not usable:
            return None
        device, tf32 = device_of(model), record_of(model).tf32
        long = [each for each in usable if cut_size is not None and len(each.example) >= cut_size]
        short = [each for each in usable if cut_size is None or len(each.example) < cut_size]
        classes = snapshot.classes
        lessons = self._lessons(long + short, tokens.lengths, self._encode(classes, presets))
        self._encode_gold(classes, lessons)
        oracle = Oracle(device, self._system, len(weights.W), classes.actions, lessons, len(long))
        encoded, backprop_vectors = self._begin_update(tokens)
        vectors = token_vectors(device, encoded, len(presets), weights)

        cuts = [Cut(len(long) + i, 0) for i in range(len(short))]
        if cut_size is not None:
            cuts += self._cuts(long, oracle.read_fronts(), cut_size)
        if not cuts:
            return None
        dropout = draw(0 if weights.upper is None else state_scorer.HIDDEN_DROPOUT)
        # spaCy lets each cut run one move past its size.
        most_steps = None if cut_size is None else cut_size + 1
        network = network_of(weights, tf32)
        learned = Exploration(
            oracle, cuts, most_steps, network, vectors, snapshot.unseen_classes, dropout
        ).learn()
        self._check_steps(learned)

        model.attrs["unseen_classes"].difference_update(learned.free_classes)
        upper: Any = upper_of(model)
        if upper:
            upper.inc_grad("W", learned.d_upper)
            upper.inc_grad("b", learned.d_upper_bias)
        d_vectors = backprop_table(model, weights, vectors, learned.features, learned.d_sums)
        backprop_vectors(Batch.of(device, d_vectors))
        return learned.loss

    def _lessons(self, usable: list[_Usable], lengths: numpy.ndarray, preset_codes: numpy.ndarray) -> Lessons:
        golds, links = zip(*[self._gold_of(each.example) for each in usable], strict=True)
        places = [each.place for each in usable]
        lengths, tokens_before = lengths[places], offsets_of(lengths)[places]
        first_rows = offsets_of(lengths + 1)
        presets = numpy.zeros(first_rows[-1], I32)
        presets[ranges(first_rows[:-1] + 1, lengths)] = preset_codes[ranges(tokens_before, lengths)]
        return Lessons(
            lengths,
            tokens_before,
            lengths_of(links),
            presets,
            numpy.concatenate(golds),
            numpy.concatenate(links),
        )

    def _cuts(self, long: list[_Usable], all_fronts: list[numpy.ndarray], size: int) -> Iterator[Cut]:
        """A cut for every `size` moves of the oracle, unless the tokens that they pass have no gold."""
        for lesson, (each, fronts) in enumerate(zip(long, all_fronts, strict=True)):
            self._check_path(fronts)
            start = 0
            for skipped in range(0, len(fronts), size):
                end = int(fronts[min(skipped + size, len(fronts)) - 1])
                if each.has_gold(start, end):
                    yield Cut(lesson, skipped)
                start = end
