"""A replay gives the very bits of the usual way, and spaCy's annotations."""

import gc
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from fusion.compare import assert_close
from replaying import (
    PIPELINES,
    accelerated,
    annotations,
    check_calls,
    contents,
    load,
    texts,
    without_replay,
)
from spacy.language import Language
from spacy.tokens import Span
from thinc.api import use_ops

import ops_plugin
from ops_plugin.device import recorder, recording
from ops_plugin.fusion import size_classes


def batches():
    rng = random.Random(0)
    sizes = [(9, 20), (30,), (0, 5, 0, 1), (1,) * 8, (25, 2), (40, 0, 30), (1,) * 9, (70,), (2,)]
    return [texts(*lengths, seed=rng.random()) for lengths in sizes]


def bytes_held():
    gc.collect()
    return recording.MOST_BYTES - recording.room_for_recordings(None)


@pytest.mark.parametrize("name", PIPELINES)
def test_calls_and_batches(ops, replays, name):
    with use_ops("numpy"):
        stock = load(name)
        expected = [list(map(annotations, stock.pipe(batch))) for batch in batches()]
    with accelerated(ops, name) as nlp:
        check_calls(nlp, replays, PIPELINES[name][0])
        replays.clear()
        found = [list(nlp.pipe(batch)) for batch in batches()]
        # Only the first batch of the second size class goes the usual way.
        assert len(replays) >= PIPELINES[name][0] * (len(found) - 1)
        with without_replay():
            usual = [list(map(contents, nlp.pipe(batch))) for batch in batches()]
        # The docs were kept while later replays ran, so this also shows that they share no memory.
        assert [list(map(contents, docs)) for docs in found] == usual
    assert [list(map(annotations, docs)) for docs in found] == expected


def test_a_bag_of_ngrams_whose_size_changes(ops, replays):
    def run(nlp):
        component, found = nlp.get_pipe("textcat_multilabel"), []
        (ngrams,) = [node for node in component.model.walk() if node.name == "extract_ngrams"]
        for seed, size in enumerate([3, 3, 3, 2, 2, 2]):
            ngrams.attrs["ngram_size"] = size
            found += [doc.cats for doc in component.pipe(map(nlp.make_doc, texts(9, 1, 2, 5, seed=seed)))]
        return found

    with use_ops("numpy"):
        expected = run(load("text classifiers"))
    with accelerated(ops, "text classifiers") as nlp:
        assert_close(run(nlp), expected)
    assert len(replays) >= 3


def test_each_replay_takes_one_upload_and_one_wait(emulator_ops):
    with accelerated(emulator_ops) as nlp:
        list(map(nlp, texts(5, 6)))
        (counts := emulator_ops._device.counts).clear()
        nlp(texts(20)[0])
    # The third launch copies the doc's tensor.
    assert counts == {"replays": 2, "uploads": 2, "waits": 2, "launches": 3}


@pytest.mark.parametrize("host_tensors", [False, True])
def test_components_that_are_called_alone(ops, replays, host_tensors):
    with accelerated(ops, host_tensors=host_tensors) as nlp:
        expected = check_calls(nlp, replays, 2)
        for _ in range(3):
            replays.clear()
            doc = nlp.make_doc(texts(14)[0])
            for _, component in nlp.pipeline:
                doc = component(doc)
            assert contents(doc) == expected
            assert isinstance(doc.tensor, np.ndarray) == host_tensors
    assert len(replays) == 4


@Language.component("tests_meddle")
def meddle(doc):
    doc.tensor *= -1
    doc[3].is_sent_start = True
    doc.ents = [Span(doc, 1, 2, "NEW")]
    return doc


def test_a_component_between_sees_docs_in_order_and_its_changes_count(ops, replays):
    with accelerated(ops) as nlp:
        before = check_calls(nlp, replays, 2)
        nlp.add_pipe("tests_meddle", before="tagger")
        assert check_calls(nlp, replays, 3)[0] != before[0]
        assert "NEW" in nlp.get_pipe("ner").labels


def test_an_error_goes_to_the_handler_of_its_component(ops, replays):
    with accelerated(ops) as nlp:
        check_calls(nlp, replays, 2)
        nlp.get_pipe("parser").model.get_ref("upper").get_param("b")[:] = np.nan
        nlp.set_error_handler(handler := mock.Mock())
        replays.clear()
        assert list(nlp.pipe(texts(9, 4))) == []
    (name, _, docs, error), _ = handler.call_args
    assert (name, len(replays)) == ("parser", 1) and "NaN" in str(error)
    assert all(doc.has_annotation("TAG") and not doc.has_annotation("DEP") for doc in docs)


def test_threads(ops, replays):
    sentences = texts(*range(1, 25))
    with accelerated(ops) as nlp, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(nlp, sentences))
        with without_replay():
            assert list(map(contents, found)) == [contents(nlp(text)) for text in sentences]
    assert len(replays) > len(sentences)


def test_an_interrupted_replay_leaves_the_next_one_right(ops, replays):
    with accelerated(ops) as nlp:
        expected = check_calls(nlp, replays, 2)
        interrupt = mock.patch(
            "ops_plugin.fusion.watching.Structure.is_that_of", side_effect=KeyboardInterrupt
        )
        with interrupt, pytest.raises(KeyboardInterrupt):
            nlp(texts(30)[0])
        assert check_calls(nlp, replays, 2) == expected


def test_a_pickled_pipeline_records_for_itself(ops, replays):
    with accelerated(ops, "every classifier") as nlp:
        assert check_calls(nlp, replays, 1) == check_calls(pickle.loads(pickle.dumps(nlp)), replays, 1)


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_small_batches_are_replayed_in_float32_whatever_the_precision(ops, replays, precision):
    with accelerated(ops) as nlp:
        expected = contents(nlp(texts(14)[0]))
    with accelerated(ops, precision=precision) as nlp:
        assert check_calls(nlp, replays, 2) == expected


def test_large_batches_are_not_replayed(ops, replays, monkeypatch):
    monkeypatch.setattr(size_classes, "MOST_ROWS", 64)
    with accelerated(ops) as nlp:
        check_calls(nlp, replays, 0, texts(65)[0])


def test_recordings_keep_within_their_bounds_and_are_freed(ops, replays, monkeypatch):
    before = bytes_held()
    with accelerated(ops, "static vectors") as nlp:
        check_calls(nlp, replays, 1)
        small = bytes_held() - before
        assert small > 0
        monkeypatch.setattr(type(ops._device), "pool_limit", lambda self: 8 * (before + small + 1000))
        monkeypatch.setattr(size_classes, "BATCHES_BETWEEN_TRIES", 2)
        check_calls(nlp, replays, 0, texts(70)[0])
        assert bytes_held() - before == small
        # Once there is room, a later batch tries again.
        monkeypatch.setattr(type(ops._device), "pool_limit", lambda self: None)
        check_calls(nlp, replays, 1, texts(70)[0])
        recording.release_recordings()
        assert bytes_held() == 0
        check_calls(nlp, replays, 1)
        ops_plugin.restore(nlp)
        assert bytes_held() == 0


def test_a_batch_goes_the_usual_way_if_pytorchs_pool_has_no_room_for_its_recording(ops, replays, monkeypatch):
    import torch

    monkeypatch.setattr(size_classes, "BATCHES_BETWEEN_TRIES", 2)
    with accelerated(ops, "static vectors") as nlp:
        with mock.patch.object(recorder.Recorder, "empty", side_effect=torch.OutOfMemoryError):
            check_calls(nlp, replays, 0)
        check_calls(nlp, replays, 1)


def test_the_cache_keeps_only_the_latest_keys():
    cache, n_keys = size_classes.RecordingCache(), size_classes.MOST_RECORDINGS + 1
    assert [cache.find(key, lambda: "old") for key in range(n_keys) for _ in "ab"] == [None, "old"] * n_keys
    assert [cache.find(key, lambda: "new") for key in (1, 0, 0)] == ["old", None, "new"]


def test_one_thread_records_while_the_others_go_the_usual_way():
    cache, found = size_classes.RecordingCache(), []

    def record():
        with ThreadPoolExecutor(1) as pool:
            found.append(pool.submit(cache.find, "key", lambda: "second").result())
        return "first"

    assert [cache.find("key", record) for _ in range(3)] == [None, "first", "first"]
    assert found == [None]


@pytest.mark.parametrize(
    "change", [lambda nlp: nlp.disable_pipe("tagger"), ops_plugin.restore], ids=["disable", "restore"]
)
def test_a_change_while_the_text_is_tokenized(ops, replays, change):
    """Another thread could do that, after the call has looked ahead and before spaCy lists the components."""

    def changing(text):
        change(nlp)
        return Language.make_doc(nlp, text)

    with accelerated(ops) as nlp:
        check_calls(nlp, replays, 2)
        with mock.patch.object(nlp, "make_doc", changing):
            doc = nlp(texts(14)[0])
        assert doc.has_annotation("DEP") and contents(doc) == contents(nlp(texts(14)[0]))


def test_a_graph_that_fails_is_reported_and_loses_nothing(ops, replays, monkeypatch):
    monkeypatch.setattr(type(ops._device), "graph", mock.Mock(side_effect=RuntimeError("no graphs here")))
    with accelerated(ops) as nlp, pytest.warns(RuntimeWarning, match="no graphs here"):
        check_calls(nlp, replays, 0)


@pytest.mark.gpu
def test_threads_with_streams_of_their_own(gpu_ops):
    import cupy

    def annotate(text):
        with cupy.cuda.Stream(non_blocking=True):
            # The replay has to queue behind this, and must not use memory that another stream still needs.
            cupy.ones((2048, 2048), "float32").cumsum(axis=0)
            return contents(nlp(text))

    sentences = texts(*list(range(1, 41)) * 5)
    with accelerated(gpu_ops) as nlp, ThreadPoolExecutor(4) as pool:
        with without_replay():
            expected = [contents(nlp(text)) for text in sentences]
        assert list(pool.map(annotate, sentences)) == expected


@pytest.mark.gpu
def test_recordings_give_way_when_the_pool_is_full(gpu_ops):
    import cupy

    pool = cupy.cuda.MemoryPool()
    with accelerated(gpu_ops) as nlp, cupy.cuda.using_allocator(pool.malloc):
        pool.set_limit(size=64 * 2**20)
        expected = [contents(nlp(text)) for text in texts(9) * 3][0]
        assert bytes_held() > 0
        # This fits only without the recordings' exchange buffers, which take over 512 KiB.
        gpu_ops._device.empty(64 * 2**20 - 2**19, "uint8")
        assert bytes_held() == 0
        assert contents(nlp(texts(9)[0])) == expected
