"""The batcher's queue, errors and lifetime."""

import asyncio
import gc
import subprocess
import sys
import threading
import weakref

import pytest
import spacy
from batcher_rig import PATIENCE, wait_until
from spacy.lang.en import English
from spacy.tokens import Doc
from spacy.util import ignore_error
from thinc.api import get_current_ops, use_ops

from ops_plugin import Batcher, BatcherClosedError, BatcherFullError, TextTooLongError


def texts_of(docs):
    return [doc.text for doc in docs]


def test_what_waits_is_merged_within_the_limits_of_a_batch(rig):
    rig.open(batch_chars=10)
    rig.nlp.batch_size = 3
    texts = ["a", "b", "c", "d", "five.", "sixsix", "last"]
    assert texts_of(rig.together(texts)) == texts
    assert rig.probe.batches == [["a", "b", "c"], ["d", "five."], ["sixsix", "last"]]


def test_a_lone_request_is_a_plain_call(rig):
    rig.probe.pipe = None
    assert rig.open()("One text.").text == "One text."
    assert rig.probe.batches == [["One text."]]


def test_threads_and_two_event_loops_each_get_their_own(rig):
    batcher = rig.open()

    def from_thread(name):
        return [batcher(f"{name} {i}", timeout=PATIENCE).text for i in range(100)]

    async def from_tasks(name):
        calls = (batcher.call_async(f"{name} {i}", str, timeout=PATIENCE) for i in range(100))
        return await asyncio.gather(*calls)

    callers = {name: rig.threads.submit(from_thread, name) for name in "abcdef"}
    callers |= {name: rig.threads.submit(asyncio.run, from_tasks(name)) for name in "gh"}
    for name, caller in callers.items():
        assert caller.result() == [f"{name} {i}" for i in range(100)]


def test_a_bad_text_fails_alone_and_the_others_start_afresh(rig):
    rig.open()
    first, bad, unencodable, worse, *rest = rig.together(["a", "bad 1", "\ud800", "bad 2", "b", "c", "", "d"])
    assert (repr(bad), repr(worse)) == ("LookupError('bad 1')", "LookupError('bad 2')")
    assert isinstance(unencodable, UnicodeEncodeError)
    assert [(doc.text, doc.user_data["visits"]) for doc in (first, *rest)] == [
        (t, 1) for t in [*"abc", "", "d"]
    ]


def test_a_failing_convert_fails_alone_and_runs_once(rig):
    rig.open()
    seen = []
    one, error, two = rig.together(["1", "x", "2"], lambda doc: seen.append(doc.text) or int(doc.text))
    assert (one, type(error), two, seen) == (1, ValueError, 2, ["1", "x", "2"])


def test_a_handler_that_ignores_errors_loses_no_doc(rig):
    rig.nlp.set_error_handler(ignore_error)
    rig.open()
    assert texts_of(rig.together(["a", "bad", "b"])) == ["a", "bad", "b"]


def test_a_batch_that_runs_out_of_memory_is_freed_and_split(rig):
    failed = []

    def fit_two(docs):
        assert not any(doc() for doc in failed)
        if len(docs) > 2:
            failed.append(weakref.ref(docs[0]))
            raise MemoryError
        return docs

    rig.probe.act = fit_two
    rig.open()
    assert texts_of(rig.together("abcdefgh")) == list("abcdefgh")
    assert [len(batch) for batch in rig.probe.batches] == [8, 4, 2, 2, 4, 2, 2]


def test_components_may_replace_docs_but_not_swap_them(rig):
    rig.open()
    rig.probe.act = lambda docs: [Doc(doc.vocab, [doc.text.upper()], [False]) for doc in docs]
    assert texts_of(rig.together("ab")) == ["A", "B"]
    assert rig.probe.batches == [["a", "b"]]
    rig.probe.act = lambda docs: docs[::-1]
    assert texts_of(rig.together("ab")) == ["a", "b"]


def test_even_system_exit_goes_to_its_caller(rig):
    batcher = rig.open()
    rig.probe.act = lambda docs: sys.exit(3)
    with pytest.raises(SystemExit):
        batcher("a", timeout=PATIENCE)
    rig.probe.act = lambda docs: docs
    assert batcher("b", timeout=PATIENCE).text == "b"


@pytest.mark.parametrize("limit", [{"max_requests": 2}, {"max_chars": 9}], ids=str)
def test_a_full_queue_refuses_and_cancelling_makes_room(rig, limit):
    async def run():
        kept, cancelled = await rig.enqueue(["kept", "gone"])
        with pytest.raises(BatcherFullError, match=next(iter(limit))):
            batcher("more", timeout=0)
        cancelled.cancel()
        await asyncio.sleep(0)
        return await rig.finish([kept, *await rig.enqueue(["more"])])

    batcher = rig.open(**limit)
    rig.hold()
    assert texts_of(asyncio.run(run())) == ["kept", "more"]
    assert rig.probe.batches == [["hold"], ["kept", "more"]]


def test_a_request_that_times_out_gives_up_its_place(rig):
    batcher = rig.open(max_requests=1)
    rig.hold()
    for _ in range(2):
        with pytest.raises(TimeoutError):
            batcher("late", timeout=0.001)
        with pytest.raises(TimeoutError):
            asyncio.run(batcher.call_async("late", timeout=0.001))
    rig.probe.go.set()
    batcher.close()
    assert rig.probe.batches == [["hold"]]


def test_an_event_loop_may_end_while_its_request_runs(rig):
    async def leave():
        await rig.enqueue(["hold"])
        assert rig.probe.holding.wait(PATIENCE)

    batcher = rig.open()
    asyncio.run(leave())
    rig.probe.go.set()
    assert batcher("next", timeout=PATIENCE).text == "next"


def test_closing_finishes_what_was_accepted(rig):
    def is_refused():
        try:
            batcher("late", timeout=0)
        except (BatcherClosedError, TimeoutError) as error:
            return isinstance(error, BatcherClosedError)

    async def run():
        tasks, closing = await rig.enqueue("ab"), rig.threads.submit(batcher.close)
        wait_until(is_refused)
        assert not closing.done()
        rig.probe.go.set()
        closing.result(PATIENCE)
        assert rig.probe.batches == [["hold"], ["a", "b"]]
        return await rig.finish(tasks)

    batcher = rig.open()
    rig.hold()
    assert texts_of(asyncio.run(run())) == ["a", "b"]
    assert is_refused()
    batcher.close()


def test_the_batchers_own_thread_cannot_make_it_hang(rig):
    batcher = rig.open()
    with pytest.raises(RuntimeError, match="its own batcher"):
        batcher("a", lambda doc: batcher("b"), timeout=PATIENCE)
    assert batcher("a", lambda doc: batcher.close(), timeout=PATIENCE) is None


def test_an_idle_batcher_keeps_no_doc_and_a_dropped_one_no_thread():
    before = set(threading.enumerate())
    batcher = Batcher(spacy.blank("en"))
    threads, doc = set(threading.enumerate()) - before, weakref.ref(batcher("A text."))
    wait_until(lambda: doc() is None)
    del batcher
    gc.collect()
    assert threads
    wait_until(lambda: not any(thread.is_alive() for thread in threads))


def test_a_forked_batcher_refuses_and_a_stuck_one_lets_the_process_end():
    script = """
import os, threading, spacy, ops_plugin
from ops_plugin.serving.batcher import batcher as module

module._SECONDS_AT_EXIT = 0.01
batcher, is_stuck = ops_plugin.Batcher(spacy.blank("en")), threading.Event()
if os.fork() == 0:
    try:
        batcher("A text.", timeout=30)
    except ops_plugin.BatcherClosedError as error:
        batcher.close()
        print(error, flush=True)
    os._exit(0)
os.wait()
stick = lambda doc: is_stuck.set() or threading.Event().wait()
threading.Thread(target=batcher, args=["A text.", stick], daemon=True).start()
is_stuck.wait()
"""
    assert "fork" in subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300)


def test_at_exit_the_running_batch_ends_and_the_waiting_requests_are_refused(rig):
    async def run():
        [waiting] = await rig.enqueue(["waiting"])
        exiting = rig.threads.submit(batcher._close, is_exiting=True)
        with pytest.raises(BatcherClosedError, match="exiting"):
            await waiting
        assert not exiting.done()

    batcher = rig.open()
    held = rig.hold()
    asyncio.run(run())
    rig.probe.go.set()
    assert held.result(PATIENCE) == 1


def test_the_pipeline_runs_on_the_backend_of_whoever_made_the_batcher(rig):
    with use_ops("numpy"):
        ops, batcher = get_current_ops(), rig.open()
    assert batcher("a", lambda doc: get_current_ops()) is ops


def test_a_fault_in_the_batcher_itself_leaves_nobody_waiting(rig):
    async def run():
        tasks = await rig.enqueue("ab")
        rig.nlp.batch_size = "many"
        return await rig.finish(tasks)

    batcher = rig.open()
    rig.hold()
    assert [type(error) for error in asyncio.run(run())] == [BatcherClosedError] * 2
    with pytest.raises(BatcherClosedError):
        batcher("c", timeout=PATIENCE)


def test_bad_arguments(rig):
    batcher = rig.open(max_chars=10)
    for error, words, call in [
        (TypeError, "string", lambda: batcher(None)),
        (TypeError, "convert", lambda: batcher("a", 5)),
        (ValueError, "timeout", lambda: batcher("a", timeout=float("nan"))),
        (TextTooLongError, "max_chars is 10", lambda: batcher("a" * 11)),
        (TypeError, "Language", lambda: Batcher("en_core_web_sm")),
        (ValueError, "batch_chars", lambda: Batcher(rig.nlp, batch_chars=0)),
        (ValueError, "tager", lambda: Batcher(rig.nlp, independent=["tager"])),
    ]:
        with pytest.raises(error, match=words):
            call()
    rig.nlp.max_length = 5
    with pytest.raises(TextTooLongError, match="nlp.max_length is 5"):
        batcher("a" * 6)
    assert batcher("a" * 5, len, timeout=float("inf")) == 1


def test_an_unknown_pipe_gets_one_doc_at_a_time_even_if_it_is_enabled_later(rig):
    with rig.nlp.select_pipes(disable="batcher_probe"):
        rig.batcher = Batcher(rig.nlp)
    with pytest.warns(RuntimeWarning, match="batcher_probe, since Probe is not one of spaCy's"):
        assert texts_of(rig.together("ab")) == ["a", "b"]
    assert rig.probe.batches == [["a"], ["b"]]


def test_an_unknown_pipe_that_ignores_its_batch_size_still_gets_one_doc_at_a_time(rig):
    rig.probe.pipe = lambda docs, batch_size: rig.probe._run(list(docs))
    with pytest.warns(RuntimeWarning, match="one doc at a time"):
        rig.batcher = Batcher(rig.nlp)
    assert [(doc.text, doc.user_data["visits"]) for doc in rig.together("ab")] == [("a", 1), ("b", 1)]
    assert rig.probe.batches == [["a"], ["b"]]


def test_a_language_with_its_own_call_is_not_merged(rig):
    class Shouting(English):
        def __call__(self, text):
            return super().__call__(text + "!")

    rig.nlp.__class__ = Shouting
    with pytest.warns(RuntimeWarning, match="merges no requests"):
        rig.open()
    assert texts_of(rig.together("ab")) == ["a!", "b!"]
