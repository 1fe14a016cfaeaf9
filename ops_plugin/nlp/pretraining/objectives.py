"""Fuses the head that `spacy pretrain` puts on an accelerated encoder, and finds its loss on the device."""

from collections.abc import Callable, Sequence
from functools import partial

import spacy.training.pretrain
from spacy.attrs import ID, ORTH
from spacy.language import Language
from spacy.ml.models.multi_task import get_characters_loss, get_vectors_loss
from spacy.tokens import Doc
from spacy.vectors import Mode, Vectors
from thinc.api import Model, Ops

from ...device.array_types import Array
from ...device.base import Device
from ...fusion.exchange import is_float_matrix
from ...fusion.fusing import THINC_RULES, fuse, precision_of
from ...ops.dropout import KEEP_ALL
from ...ops.fused.embed import mask_columns
from ...ops.fused.losses import Outcome, byte_distance
from ...ops.support.checks import I64, host_array
from ...ops.support.mixin import KernelMethods
from ...upstream.rebinding import WHILE_ACTIVE
from ..layers.characters import BYTE_VALUES, slots_of_tokens
from ..layers.vector_lookup import lookup_for, read_rows
from ..runner.language import Runner
from ..tokens.columns import Tokens

# It takes the device, the batch, the guesses and spaCy's settings. None leaves the batch to spaCy.
Form = Callable[..., Outcome | None]
CreateModel = Callable[..., Model]


def _characters(device: Device, tokens: Tokens, guesses: Array, nr_char: int) -> Outcome | None:
    # A subclass of Doc may spell its words in a way of its own.
    if tokens.has_doc_subclasses or guesses.shape[1] != BYTE_VALUES * nr_char:
        return None
    return byte_distance(device, guesses, device.upload(slots_of_tokens(tokens, nr_char)))


def _vectors(
    device: Device, tokens: Tokens, guesses: Array, distance: Callable[[Array, Array], Outcome]
) -> Outcome | None:
    vectors = tokens.vocab.vectors
    if type(vectors) is not Vectors or not vectors.data.size:
        return None
    if vectors.mode == Mode.default:
        # spaCy goes by each lexeme's own note of its row, which is -1 as a signed number if it has none.
        truths, is_known = read_rows(device, vectors, tokens.column(ID).view(I64))
        return distance(guesses, mask_columns(device, truths, KEEP_ALL, is_known))
    if vectors.attr != ORTH:  # type: ignore[attr-defined]
        return None
    return distance(guesses, lookup_for(device, tokens)(0, tokens.n_tokens)[0])


_FORMS: dict[object, Form] = {get_characters_loss: _characters, get_vectors_loss: _vectors}


def _on_device(stock: partial, ops: Ops, docs: Sequence[Doc], guesses: Array) -> tuple[float, Array]:
    """It takes the docs as they were before masking, and gives the loss and its gradient."""
    tokens = Tokens.of(docs, ())
    if isinstance(ops, KernelMethods):
        device, form = ops._device, _FORMS[stock.func]
        fits = is_float_matrix(device, guesses) and len(guesses) == tokens.n_tokens
        if fits and (outcome := form(device, tokens, guesses, **stock.keywords)):
            gradient, loss = outcome
            assert gradient is not None and loss is not None
            # With the step's one wait here, the backward pass runs while the host reads the next batch.
            return float(host_array(device, loss)), gradient
    return stock(ops, docs, guesses)


def _fusing(stock: CreateModel) -> CreateModel:
    def create_pretraining_model(nlp: Language, pretrain_config: object) -> Model:
        model = stock(nlp, pretrain_config)
        if isinstance(nlp, Runner):
            fuse(model, THINC_RULES, precision_of([model]))
            if type(loss := model.attrs.get("loss")) is partial and loss.func in _FORMS:
                model.attrs["loss"] = partial(_on_device, loss)
        return model

    return create_pretraining_model


def rebind() -> None:
    WHILE_ACTIVE.wrap(spacy.training.pretrain, "create_pretraining_model", _fusing)
