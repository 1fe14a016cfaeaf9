"""How often the host does each kind of work. Times are for the benchmarks."""

from unittest import mock

import pytest
from against_stock import accelerated, packed_only
from tiny_pipelines import PACKAGES, alone, whole
from tiny_vocabularies import TEXTS, plain_texts

from ops_plugin.device.emulator.counting import COUNTS
from ops_plugin.nlp.transformers import pooling
from ops_plugin.nlp.transformers.curated import pieces
from ops_plugin.nlp.transformers.encoder import graphs

each_package = pytest.mark.parametrize("package", PACKAGES)


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@each_package
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_call_is_replayed(ops, replays, package, precision):
    graph = graphs.EncoderGraph if ops.name == "cuda-emulator" else graphs._CudaEncoderGraph
    with accelerated(ops, whole(package), precision=precision) as nlp, packed_only():
        for text in plain_texts(3, 4):
            nlp(text)
        replays.clear()
        with counting(graph, "launch") as launch, counting(graph, "__init__") as record:
            nlp(*plain_texts(5))
    assert (launch.call_count, record.call_count) == (1, 0)
    # NER needs the parser's sentences, and so has a graph of its own.
    assert len(replays) == 2


@each_package
def test_a_batch_is_pooled_once_for_all_listeners(ops, package):
    with accelerated(ops, whole(package)) as nlp, counting(pooling.PieceRows, "_pool_afresh") as pool:
        list(nlp.pipe(TEXTS))
    assert pool.call_count == 1


@each_package
def test_a_call_is_pooled_once_for_all_listeners(ops, package):
    with accelerated(ops, whole(package)) as nlp, counting(pooling.PieceRows, "_pool_afresh") as pool:
        # The first call is not replayed, the second is recorded, and the third is replayed.
        for text in plain_texts(3, 4, 5):
            nlp(text)
    assert pool.call_count == 3


@each_package
def test_launches_and_waits_do_not_grow_with_the_docs(emulator_ops, package):
    def costs(n_docs):
        with accelerated(emulator_ops, whole(package)) as nlp:
            COUNTS.clear()
            list(nlp.pipe(plain_texts(*[2] * n_docs)))
            return [COUNTS[name] for name in ("launches", "uploads", "waits", "stray_launches")]

    few = costs(3)
    assert few == costs(9) and all(few[:3])


def test_the_cache_of_pieces_is_used_and_bounded(emulator_ops, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_WORDS", 10)
    first, second = "one two three four five six", "a b c d e f g"
    with (
        accelerated(emulator_ops, alone("curated")) as nlp,
        counting(pieces.PieceCache, "_encode_words") as ask,
    ):
        asked = []
        for text in first, first, second, first:
            nlp(text)
            asked.append(ask.call_count)
    assert asked == [1, 1, 2, 3]
