"""PyTorch captures the encoder only while no other thread could notice."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import spacy
import torch
import tqdm
from against_stock import accelerated, contents, packed_only
from fusion.compare import assert_close
from rich.console import Console
from rich.progress import Progress
from test_transformer_costs import counting
from tiny_pipelines import tagging
from tiny_vocabularies import plain_texts

import ops_plugin
from ops_plugin.nlp.transformers.encoder import graphs


@contextmanager
def another_thread_waiting_for_the_card(ops):
    def wait_again_and_again():
        while not is_over.wait(1e-3):
            if ops.device_type == "gpu":
                torch.cuda.synchronize()
                ops.xp.cuda.runtime.deviceSynchronize()

    is_over = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(wait_again_and_again)
        try:
            yield
        finally:
            is_over.set()
        waiting.result()


def test_which_threads_are_the_programs_own():
    monitor = tqdm.TMonitor(tqdm.tqdm, 60)
    try:
        with Progress(console=Console(file=io.StringIO(), force_terminal=True)):
            assert len(threading.enumerate()) == 3 and graphs.is_only_thread()
    finally:
        monitor.exit()
    with ops_plugin.Batcher(spacy.blank("en")) as batcher:
        assert not graphs.is_only_thread()
        assert not batcher("A text.", lambda doc: graphs.is_only_thread())
    assert graphs.is_only_thread()


@pytest.mark.filterwarnings("error:small batches are slower")
def test_a_capture_waits_for_the_other_threads_to_end_and_then_serves_new_ones(ops, monkeypatch):
    graph = graphs._CudaEncoderGraph if ops.device_type == "gpu" else graphs.EncoderGraph
    if ops.device_type != "gpu":
        monkeypatch.setattr(graphs, "is_card", lambda device: True)
        monkeypatch.setattr(graphs, "_CudaEncoderGraph", graph)
    (text,) = plain_texts(3)
    with (
        accelerated(ops, tagging("curated")) as nlp,
        packed_only(),
        counting(graph, "__init__") as capture,
        counting(graph, "launch") as launch,
    ):
        with another_thread_waiting_for_the_card(ops):
            docs = [nlp(text) for _ in range(4)]
        assert (capture.call_count, launch.call_count) == (0, 0)
        docs.append(nlp(text))
        assert (capture.call_count, launch.call_count) == (1, 1)
        with another_thread_waiting_for_the_card(ops), ThreadPoolExecutor(1) as thread:
            docs.append(thread.submit(nlp, text).result())
        assert (capture.call_count, launch.call_count) == (1, 2)
        assert_close([contents(doc) for doc in docs], [contents(docs[0])] * len(docs))
