"""A batcher on a pipeline that the tests can stop and watch."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import spacy
from spacy.language import Language
from spacy.util import minibatch

from ops_plugin import Batcher

# Nothing should take this long. It turns a hang into a failure.
PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Pause:
    """A function of one argument that stops its thread until it is let go."""

    def __init__(self):
        self.reached, self.go = threading.Event(), threading.Event()

    def __call__(self, value):
        self.reached.set()
        assert self.go.wait(PATIENCE)
        return str(value)

    def start(self, threads, batcher, text):
        """Stops a request in its `convert`."""
        future = threads.submit(batcher, text, self)
        assert self.reached.wait(PATIENCE)
        return future


class Probe:
    """Notes each batch, and stops at a text that starts with "hold" until it is let go."""

    def __init__(self):
        self.batches, self.holding, self.go = [], threading.Event(), threading.Event()
        self.act = lambda docs: docs

    def _run(self, docs):
        self.batches.append([doc.text for doc in docs])
        if docs[0].text.startswith("hold"):
            self.holding.set()
            assert self.go.wait(PATIENCE)
        return self.act(docs)

    def __call__(self, doc):
        return self._run([doc])[0]

    def pipe(self, docs, batch_size):
        for batch in minibatch(docs, batch_size):
            yield from self._run(batch)


Language.factory("batcher_probe", func=lambda nlp, name: Probe())


@Language.component("batcher_fussy")
def fussy(doc):
    doc.user_data["visits"] = doc.user_data.get("visits", 0) + 1
    if doc.text.startswith("bad"):
        raise LookupError(doc.text)
    return doc


class Rig:
    def __init__(self):
        self.nlp, self.threads = spacy.blank("en"), ThreadPoolExecutor(8)
        self.probe = self.nlp.add_pipe("batcher_probe")
        self.nlp.add_pipe("batcher_fussy")

    def open(self, **options):
        self.batcher = Batcher(self.nlp, independent=["batcher_probe"], **options)
        return self.batcher

    def hold(self, text="hold", convert=len):
        """Keeps one of the batcher's threads busy until `probe.go` is set."""
        self.probe.go.clear()
        self.probe.holding.clear()
        held = self.threads.submit(self.batcher, text, convert)
        assert self.probe.holding.wait(PATIENCE)
        return held

    async def enqueue(self, texts, convert=None):
        tasks = [asyncio.create_task(self.batcher.call_async(text, convert)) for text in texts]
        await asyncio.sleep(0)
        return tasks

    async def finish(self, tasks):
        self.probe.go.set()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), PATIENCE)

    def together(self, texts, convert=None):
        """Each text's result or error, when they are all waiting at once."""

        async def run():
            return await self.finish(await self.enqueue(texts, convert))

        self.hold()
        self.probe.batches.clear()
        return asyncio.run(run())
