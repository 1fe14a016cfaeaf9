"""The whole of a curated transformer's model, from docs to each doc's hidden states."""

from collections.abc import Iterator, Sequence

import numpy
from spacy.tokens import Doc
from spacy_curated_transformers.models import architectures, remove_eos_bos, with_non_ws_tokens
from spacy_curated_transformers.models.with_strided_spans import with_strided_spans_forward
from thinc.api import Model, PyTorchShim
from thinc.types import Ragged
from torch import Tensor

from ....arrays import offsets_of
from ....fusion.exchange import Value
from ....fusion.planner import in_sequence
from ....fusion.record import own_forward, record_of
from ....fusion.step import Note, Result, Step, Unfused, no_backprop
from ....upstream.thinc_internals import thinc_forward
from ...tokens.columns import Tokens, as_tokens, has_tokens
from ..encoder.formats import redone_on_overflow
from ..encoder.packed import PackedEncoder, warn_of_own_code
from ..encoder.slabs import Spans
from ..encoder.tensors import as_array, as_tensor
from ..internals import gives_all_layers, has_own_converters, module_of
from .modules import read_network
from .outputs import PackedOutput, join_gradients
from .pieces import PieceCache, are_cacheable, strided_spans

# The package halves the gradient of an overlap through each of two views of the same rows, so each span gets
# a quarter of it, and not the half that its forward pass implies. We train as it does.
_SHARE_POWER = 2


def _tree_obstacle(model: Model) -> str | None:
    outer = model.layers[0]
    if own_forward(outer) is not with_non_ws_tokens.with_non_ws_tokens_forward:
        return "its layers have been rearranged"
    layers = in_sequence(outer.layers[0])
    if list(map(own_forward, layers[-2:])) != [
        with_strided_spans_forward,
        remove_eos_bos.remove_bos_eos_forward,
    ]:
        return "its spans are not those of WithStridedSpans"
    if not are_cacheable(layers[:-2]):
        return "it has a custom piece encoder"
    wrapper = layers[-2].layers[0]
    if (
        own_forward(wrapper) is not thinc_forward("pytorchwrapper")
        or type(wrapper.shims[0]) is not PyTorchShim
    ):
        return "its encoder is not a plain PyTorch module"
    return None if has_own_converters(wrapper, architectures.__name__) else "it converts its tensors itself"


class CuratedModel(Step):
    def __init__(self, nodes: Sequence[Model]) -> None:
        super().__init__(nodes)
        *self._piece_layers, self._strider, _ = in_sequence(self.node.layers[0].layers[0])
        self._wrapper = self._strider.layers[0]
        self._encoder = PackedEncoder(self._wrapper, read_network, record_of(self.node).precision)
        self._cache: PieceCache | None = None

    @classmethod
    def match(cls, nodes: Sequence[Model]) -> Step:
        if obstacle := _tree_obstacle(nodes[0]):
            warn_of_own_code(obstacle)
            return Unfused(nodes[0], obstacle)
        return cls(nodes[:1])

    def _obstacle(self) -> str | None:
        if self._strider.attrs["window"] > 2 * self._strider.attrs["stride"]:
            return "its window is more than twice its stride"
        return self._encoder.obstacle()

    def describe(self) -> Iterator[Note]:
        obstacle = self._obstacle()
        yield Note(self.node, obstacle, None if obstacle else self._encoder.describe())

    def takes(self, X: Value, is_train: bool) -> bool:
        if obstacle := self._obstacle():
            self._encoder.note_obstacle(obstacle)
        return not obstacle and has_tokens(X) and len(as_tokens(X).vocabs) == 1

    def run(self, X: Tokens | Sequence[Doc], is_train: bool) -> Result:
        tokens = as_tokens(X)
        cache, tokens_per_doc = self._cache, tokens.lengths
        if cache is None or not cache.fits(tokens.vocab):
            cache = self._cache = PieceCache(self._piece_layers, tokens.vocab)
        pieces = cache.encode(tokens)
        doc_offsets = offsets_of(pieces.per_token)[offsets_of(tokens_per_doc)]
        window, stride = self._strider.attrs["window"], self._strider.attrs["stride"]
        spans = strided_spans(pieces, numpy.diff(doc_offsets), window, stride)
        if not self._suit_packing(spans):
            return self.run_unfused(X, is_train)

        def output_of(states: list[Tensor]) -> PackedOutput:
            layers = [as_array(self.node.ops, state) for state in states]
            return PackedOutput(self.device, layers, tokens_per_doc, pieces.per_token)

        all_layers = gives_all_layers(self._wrapper)
        if not is_train:
            return redone_on_overflow(
                lambda: output_of(self._encoder.predict(spans, all_layers))
            ), no_backprop
        states, backward = self._encoder.begin_update(spans, all_layers, _SHARE_POWER)

        def backprop(d_outputs: Sequence[Sequence[Ragged]]) -> list[Doc]:
            layers = zip(*d_outputs, strict=True)
            backward([as_tensor(self.device, join_gradients(self.device, layer)) for layer in layers])
            return []

        return output_of(states), backprop

    def _suit_packing(self, spans: Spans) -> bool:
        """The package refuses a span that is too long, and masks any piece that has the padding's id."""
        encoder = module_of(self._wrapper).curated_encoder
        if encoder.padding_idx in spans.ids:
            warn_of_own_code("a piece of this batch has the id of its padding")
            return False
        return spans.lengths.max() <= encoder.max_seq_len
