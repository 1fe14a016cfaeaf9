"""Reads Hugging Face's BERT, RoBERTa, XLM-R and DistilBERT, and gives their kinds of output."""

from typing import Any

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput, BaseModelOutputWithPoolingAndCrossAttentions
from transformers.utils import ModelOutput

from ....upstream.sources import HUGGING_FACE_MODELS, HUGGING_FACE_SHARED_MODULE, source_obstacle, source_of
from ..encoder.network import (
    Dropouts,
    Embeddings,
    Layer,
    Network,
    Unsupported,
    activation_of,
    expect,
    parameters_of,
    rate_of,
    require_known,
    table_of,
)

_DISTILBERT = "DistilBertModel"


def read_network(module: Any) -> Network:
    name, home = type(module).__name__, type(module).__module__
    if HUGGING_FACE_MODELS.get(name) != home:
        raise Unsupported(f"{name} has no packed form")
    homes = home, HUGGING_FACE_SHARED_MODULE
    if obstacle := source_obstacle(map(source_of, homes)):
        raise Unsupported(obstacle)
    require_known(module, homes)
    if name == _DISTILBERT:
        layers = list(map(_read_distilbert_layer, module.transformer.layer))
    else:
        layers = list(map(_read_bert_layer, module.encoder.layer))
    return Network(_read_embeddings(module.embeddings), layers)


def config_obstacle(module: Any) -> str | None:
    """These settings are read in each call, by the module as by us."""
    if getattr(module.config, "is_decoder", False):
        return "it is a decoder"
    return "its config has output_attentions" if module.config.output_attentions else None


def _read_embeddings(module: Any) -> Embeddings:
    types = getattr(module, "token_type_embeddings", None)
    return Embeddings(
        words=table_of(module.word_embeddings),
        positions=table_of(module.position_embeddings),
        types=None if types is None else table_of(types),
        norm=expect(module.LayerNorm, nn.LayerNorm),
        dropout=rate_of(module.dropout),
        projection=None,
        padding_id=getattr(module, "padding_idx", None),
    )


def _read_bert_layer(layer: Any) -> Layer:
    heads, attention, output = layer.attention.self, layer.attention.output, layer.output
    return Layer(
        parameters=parameters_of(
            [heads.query, heads.key, heads.value],
            [attention.dense],
            [layer.intermediate.dense],
            [output.dense],
        ),
        n_heads=heads.num_attention_heads,
        attention_norm=expect(attention.LayerNorm, nn.LayerNorm),
        activation=activation_of(layer.intermediate.intermediate_act_fn),
        output_norm=expect(output.LayerNorm, nn.LayerNorm),
        dropouts=Dropouts(rate_of(heads.dropout), 0.0, rate_of(attention.dropout), rate_of(output.dropout)),
    )


def _read_distilbert_layer(layer: Any) -> Layer:
    heads, feed_forward = layer.attention, layer.ffn
    return Layer(
        parameters=parameters_of(
            [heads.q_lin, heads.k_lin, heads.v_lin], [heads.out_lin], [feed_forward.lin1], [feed_forward.lin2]
        ),
        n_heads=heads.n_heads,
        attention_norm=expect(layer.sa_layer_norm, nn.LayerNorm),
        activation=activation_of(feed_forward.activation),
        output_norm=expect(layer.output_layer_norm, nn.LayerNorm),
        dropouts=Dropouts(rate_of(heads.dropout), 0.0, 0.0, rate_of(feed_forward.dropout)),
    )


def output_of(module: Any, states: list[Tensor], first_rows: Tensor) -> ModelOutput:
    """Takes the last layer, or the embeddings and all layers. The pooler reads each span's first row."""
    last: Any = states[-1]
    shown: Any = tuple(states) if len(states) > 1 else None
    if type(module).__name__ == _DISTILBERT:
        return BaseModelOutput(last_hidden_state=last, hidden_states=shown)
    pooled = None if module.pooler is None else module.pooler(first_rows[:, None]).detach()
    return BaseModelOutputWithPoolingAndCrossAttentions(
        last_hidden_state=last, pooler_output=pooled, hidden_states=shown
    )
