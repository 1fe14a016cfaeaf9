"""The models, in plain thinc."""

from thinc.api import (
    LSTM,
    Embed,
    HashEmbed,
    Model,
    ParametricAttention,
    Relu,
    Softmax,
    chain,
    expand_window,
    list2ragged,
    reduce_sum,
    residual,
    with_array,
    with_padded,
)

N_PIXELS, N_DIGITS = 784, 10
N_WORDS, N_TAGS, N_TOPICS = 5000, 17, 4
DROPOUT, HASH_SEED = 0.2, 1


def mlp() -> Model:
    return chain(Relu(32, N_PIXELS, dropout=DROPOUT), Relu(32, 32, dropout=DROPOUT), Softmax(N_DIGITS, 32))


def cnn_tagger() -> Model:
    embed = HashEmbed(32, N_WORDS, seed=HASH_SEED)
    return with_array(chain(embed, expand_window(1), Relu(32, 96), Relu(32, 32), Softmax(N_TAGS, 32)))


def attention_classifier() -> Model:
    return chain(
        list2ragged(),
        with_array(Embed(64, N_WORDS)),
        ParametricAttention(64),
        reduce_sum(),
        residual(Relu(64, 64)),
        Softmax(N_TOPICS, 64),
    )


def bilstm_tagger() -> Model:
    return chain(
        with_array(Embed(64, N_WORDS)),
        with_padded(LSTM(64, 64, bi=True, depth=2)),
        with_array(Softmax(N_TAGS, 64)),
    )
