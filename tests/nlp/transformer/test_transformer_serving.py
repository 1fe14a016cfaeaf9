"""Transformer pipelines under the `Batcher`, in threads and in worker processes."""

import asyncio
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from against_stock import accelerated, contents, last_rows, on_stock, packed_only, piped
from fusion.compare import assert_close
from tiny_pipelines import PACKAGES, tagging, whole
from tiny_vocabularies import TEXTS, plain_texts

import ops_plugin
from ops_plugin.serving.batcher.batches import BatchRunner
from ops_plugin.serving.batcher.requests import Request

each_package = pytest.mark.parametrize("package", PACKAGES)


def unpadded(docs):
    """spacy-transformers pads `trf_data` to the longest span of whichever batch a doc was in."""
    return [(doc["annotations"], last_rows([doc])) for doc in docs]


@each_package
def test_the_batcher_merges_requests(ops, package):
    async def ask(batcher):
        return await asyncio.gather(*map(batcher.call_async, texts))

    texts = plain_texts(*range(1, 9))
    expected = on_stock(whole(package), piped(texts))
    with accelerated(ops, whole(package)) as nlp, packed_only(), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with ops_plugin.Batcher(nlp) as batcher, mock.patch.object(nlp, "pipe", wraps=nlp.pipe) as pipe:
            docs = asyncio.run(ask(batcher))
        assert pipe.called
        assert_close(unpadded(map(contents, docs)), unpadded(expected))


@each_package
def test_a_doc_from_the_batcher_holds_only_its_own_output(ops, package):
    def output_of(doc):
        data = doc._.trf_data
        return data.last_hidden_layer_state.data if hasattr(data, "all_outputs") else data.tensors[0]

    def note(doc):
        in_batch.append(output_of(doc))
        return doc

    texts, in_batch, device = plain_texts(3, 8), [], ops._device
    expected = on_stock(whole(package), piped(texts))
    with accelerated(ops, whole(package)) as nlp, packed_only():
        requests = [Request(text, note, None) for text in texts]
        BatchRunner(nlp, False, ()).run(requests, is_long=False)
        docs = [request.outcome() for request in requests]
        assert_close(unpadded(map(contents, docs)), unpadded(expected))
    assert {device.address(output_of(doc)) for doc in docs}.isdisjoint(map(device.address, in_batch))


@each_package
def test_threads(ops, package):
    def call(text):
        start.wait(60)
        return [contents(doc) for doc in [nlp(text), nlp(text), nlp(text), *nlp.pipe([text])]]

    texts = [*plain_texts(5, 6), TEXTS[1]]
    start = threading.Barrier(len(texts))
    expected = on_stock(tagging(package), piped(texts, batch_size=1))
    with accelerated(ops, tagging(package)) as nlp, packed_only(), ThreadPoolExecutor(len(texts)) as threads:
        assert_close(list(threads.map(call, texts)), [[doc] * 4 for doc in expected])


def test_worker_processes(ops):
    """In float16, which only the packed encoder gives, since this process cannot count a worker's calls."""
    with accelerated(ops, tagging("curated"), precision="float16") as nlp, packed_only():
        assert_close(piped(batch_size=2, n_process=2)(nlp), piped(batch_size=2)(nlp))


@each_package
def test_an_error_in_a_call_reaches_the_handlers_that_it_does_on_stock(ops, package):
    def work(nlp):
        heard, transformer = [], nlp.get_pipe("transformer")
        nlp.set_error_handler(lambda name, component, docs, error: heard.append((name, str(error))))
        transformer.set_error_handler(lambda *arguments: heard.append("its own"))
        # The fast form has a method of its own in place of `predict`.
        fail = mock.Mock(side_effect=KeyError("broken"))
        with mock.patch.multiple(type(transformer), create=True, predict=fail, _queue_annotations=fail):
            try:
                heard.append(nlp(TEXTS[0]).text)
            except ValueError as error:
                heard.append(str(error)[:6])
        return heard[:1], heard[-1]

    with accelerated(ops, tagging(package)) as nlp:
        assert work(nlp) == on_stock(tagging(package), work)


@each_package
def test_a_call_on_an_empty_text(ops, package):
    def work(nlp):
        return [contents(nlp(text)) for text in ("", TEXTS[0], "")]

    with accelerated(ops, whole(package)) as nlp:
        assert_close(work(nlp), on_stock(whole(package), work))
