"""Making a tagger, a parser and NER do about as much work on random vectors as they do on real ones."""

from collections.abc import Mapping, Sequence

import numpy
from spacy.language import Language
from spacy.pipeline.transition_parser import Parser
from spacy.tokens import Doc

HEADS = ["tagger", "parser", "ner"]
# A higher bias gives more of what each head finds. It favours a sentence break, and disfavours "no entity".
STEERED_MOVES = {"parser": ("B-ROOT", 1), "ner": ("O", -1)}
# The search for a bias starts with this step, and halves it each time.
FIRST_STEP, N_STEPS = 64.0, 14


def randomize(nlp: Language) -> None:
    """Output layers start as zeros, and would give every word the same annotation."""
    random = numpy.random.default_rng(0)
    for name in HEADS:
        for layer in nlp.get_pipe(name).model.walk():
            if "W" in layer.param_names and layer.has_param("W"):
                shape = layer.get_param("W").shape
                weights = random.normal(scale=shape[-1] ** -0.5, size=shape).astype("float32")
                layer.set_param("W", layer.ops.asarray(weights))


def _move_names(head: Parser) -> list[str]:
    return list(map(head.moves.get_class_name, range(head.moves.n_moves)))


def _shift(nlp: Language, name: str, bias: float) -> None:
    head, (move, sign) = nlp.get_pipe(name), STEERED_MOVES[name]
    # These heads have no upper layer, so the lower one scores the moves.
    layer = head.model.get_ref("lower")
    biases = layer.ops.to_numpy(layer.get_param("b")).copy()
    biases[_move_names(head).index(move)] += sign * bias
    layer.set_param("b", layer.ops.asarray(biases))


def steer(nlp: Language, biases: Mapping[str, float]) -> None:
    """Also forbids lifted arcs and entities of over two words, which would otherwise be in every doc."""
    for name in STEERED_MOVES:
        head = nlp.get_pipe(name)
        forbidden = (i for i, move in enumerate(_move_names(head)) if "||" in move or move.startswith("I-"))
        head.model.attrs["unseen_classes"].update(forbidden)
        _shift(nlp, name, biases.get(name, 0))


def count_found(name: str, docs: Sequence[Doc]) -> int:
    return sum(len(list(doc.sents if name == "parser" else doc.ents)) for doc in docs)


def find_bias(nlp: Language, name: str, encoded: Sequence[Doc], wanted: int) -> tuple[float, int]:
    """The bias with which a head comes closest to this many sentences or entities, and their number.

    The docs have `trf_data` and no annotations.
    """
    bias, counts = 0.0, {}
    for halvings in range(N_STEPS):
        docs = [nlp.make_doc(doc.text) for doc in encoded]
        for doc, source in zip(docs, encoded, strict=True):
            doc._.trf_data = source._.trf_data
        _shift(nlp, name, bias)
        counts[bias] = count_found(name, list(nlp.get_pipe(name).pipe(docs)))
        _shift(nlp, name, -bias)
        bias += FIRST_STEP / 2**halvings * (1 if counts[bias] < wanted else -1)
    return min(counts.items(), key=lambda item: abs(item[1] - wanted))
