"""The ways of splitting work that the ops over sequences take only for unusual shapes."""

import numpy as np

from ops_plugin.ops import maxout, reduce, seq2col
from ops_plugin.ops.support import sequences

from .cases import BY_NAME
from .checks import check


def check_size(ops, name, dtype="float32", **size):
    check(ops, BY_NAME[name], BY_NAME[name].args(dtype, size))


def short_and_long(shortest):
    """Mostly short sequences, among which some fill one chunk, spill over it, or take several."""
    lengths = np.resize([shortest, 3, 2], reduce.MANY_SEQUENCES + 5)
    lengths[[0, 7, 8, 9, 500, -1]] = 300, reduce.CHUNK, reduce.CHUNK + 1, 700, 20, 130
    return lengths.tolist()


def check_short_sequences(ops):
    for name, shortest, width in (("sum", 0, 1), ("mean", 0, 8), ("max", 1, 3)):
        for direction in ("", "backprop_"):
            check_size(ops, f"{direction}reduce_{name}", lengths=short_and_long(shortest), width=width)


def check_many_lengths(ops):
    lengths = np.resize([1, 3, 2, 1, 1], sequences.MAX_REREAD_LENGTHS + 1).tolist()
    check_size(ops, "reduce_last", lengths=lengths, width=1)


def check_wide_windows(ops):
    nW = seq2col.MAX_NARROW_WINDOW + 1
    for name in ("seq2col", "backprop_seq2col"):
        check_size(ops, name, lengths=[3, 0, 25, 1], width=3, nW=nW)
        check_size(ops, name, lengths=[nW // 2, 0, 1, 2], width=8, nW=nW)
        check_size(ops, name, lengths=[3], width=3, nW=400, ragged=False)
        check_size(ops, name, lengths=[60], width=3, nW=100, ragged=False)


def check_many_pieces(ops):
    for name in ("maxout", "backprop_maxout"):
        for pieces in (16, maxout.MIN_SPARSE_PIECES - 1, maxout.MIN_SPARSE_PIECES, 5000):
            check_size(ops, name, rows=3, width=7, pieces=pieces)


LAUNCHERS = {
    "short_sequences": check_short_sequences,
    "many_lengths": check_many_lengths,
    "wide_windows": check_wide_windows,
    "many_pieces": check_many_pieces,
}
