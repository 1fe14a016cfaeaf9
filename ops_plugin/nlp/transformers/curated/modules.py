"""Reads the encoders of curated-transformers. XLM-R and CamemBERT are its RoBERTa."""

from typing import Any

from curated_transformers.models.albert.encoder import AlbertEncoder
from curated_transformers.models.bert.embeddings import BertEmbeddings
from curated_transformers.models.bert.encoder import BertEncoder
from curated_transformers.models.bert.layer import BertEncoderLayer
from curated_transformers.models.roberta.encoder import RobertaEncoder
from torch import nn

from ....upstream.sources import CURATED_ENCODER_MODULES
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


def read_network(module: Any) -> Network:
    require_known(module, CURATED_ENCODER_MODULES)
    encoder = module.curated_encoder
    if type(encoder) is RobertaEncoder:
        embeddings = _read_embeddings(encoder.embeddings.inner, encoder.embeddings.padding_idx)
    elif type(encoder) in (BertEncoder, AlbertEncoder):
        embeddings = _read_embeddings(encoder.embeddings, None)
    else:
        raise Unsupported(f"its encoder is a {type(encoder).__name__}")
    layers = _albert_layers(encoder) if type(encoder) is AlbertEncoder else encoder.layers
    return Network(embeddings, [_read_layer(layer) for layer in layers])


def _albert_layers(encoder: Any) -> list[object]:
    if any(len(group.group_layers) != 1 for group in encoder.groups):
        raise Unsupported("its groups have several layers each")
    n_uses = encoder.num_hidden_layers // len(encoder.groups)
    return [group.group_layers[0] for group in encoder.groups for _ in range(n_uses)]


def _read_embeddings(module: Any, padding_id: int | None) -> Embeddings:
    expect(module, BertEmbeddings)
    return Embeddings(
        words=table_of(module.word_embeddings),
        positions=table_of(module.position_embeddings),
        types=table_of(module.token_type_embeddings),
        norm=expect(module.layer_norm, nn.LayerNorm),
        dropout=rate_of(module.dropout),
        projection=None if module.projection is None else expect(module.projection, nn.Linear),
        padding_id=padding_id,
    )


def _read_layer(layer: Any) -> Layer:
    expect(layer, BertEncoderLayer)
    attention, feed_forward = layer.mha, layer.ffn
    dropouts = attention.attention.dropout, layer.attn_output_dropout, layer.ffn_output_dropout
    return Layer(
        parameters=parameters_of(
            [attention.input], [attention.output], [feed_forward.intermediate], [feed_forward.output]
        ),
        n_heads=attention.num_heads,
        attention_norm=expect(layer.attn_output_layernorm, nn.LayerNorm),
        activation=activation_of(feed_forward.activation),
        output_norm=expect(layer.ffn_output_layernorm, nn.LayerNorm),
        dropouts=Dropouts(0.0, *map(rate_of, dropouts)),
    )
