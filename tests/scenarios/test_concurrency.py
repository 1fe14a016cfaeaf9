import asyncio
import json
import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import spacy
from serving import ATTRIBUTES, TEXTS, annotations, finish, load, on_cpu, start
from spacy.language import Language
from spacy.tokens import Doc
from thinc.api import get_current_ops, use_ops

import ops_plugin


def test_eight_threads_share_one_pipeline(device, trained_folder):
    nlp = load(trained_folder, device)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: annotations(map(nlp, TEXTS)), range(8)))
    assert results == [on_cpu(trained_folder)] * 8


def test_loading_in_a_worker_and_calling_from_asyncio(device, trained_folder):
    ops = ops_plugin.activate(device)

    async def serve():
        nlp = await asyncio.to_thread(lambda: ops_plugin.accelerate(spacy.load(trained_folder)))
        assert {type(pipe.model.ops) for _, pipe in nlp.pipeline} == {type(ops)}
        return await asyncio.gather(*(asyncio.to_thread(nlp, text) for text in TEXTS))

    assert annotations(asyncio.run(serve())) == on_cpu(trained_folder)


@Language.component("note_the_worker")
def note_the_worker(doc):
    if doc.text == "fail":
        raise KeyError("a component failed")
    if doc.text == "die":
        os._exit(3)
    doc._.worker = os.getpid(), get_current_ops().name
    return doc


@pytest.fixture
def noting(device, trained_folder):
    Doc.set_extension("worker", default=None)
    nlp = load(trained_folder, device)
    nlp.add_pipe("tok2vec", first=True).initialize(
        lambda: [spacy.training.Example(nlp.make_doc("a"), nlp.make_doc("a"))]
    )
    nlp.add_pipe("note_the_worker")
    yield ops_plugin.accelerate(nlp)
    Doc.remove_extension("worker")


def test_workers_keep_order_contexts_and_tensors(noting, trained_folder):
    texts = [*TEXTS, "", *TEXTS]
    ops, expected = get_current_ops(), list(noting.pipe(texts))
    inputs = ((noting.make_doc(text) if i % 2 else text, i) for i, text in enumerate(texts))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*W114")
        docs, contexts = zip(*noting.pipe(inputs, as_tuples=True, n_process=4, batch_size=2), strict=True)
    assert list(contexts) == list(range(len(texts)))
    assert annotations(docs) == on_cpu(trained_folder, texts)
    assert {doc._.worker[1] for doc in docs} == {ops.name}
    assert os.getpid() not in {doc._.worker[0] for doc in docs}
    for doc, single in zip(docs, expected, strict=True):
        numpy.testing.assert_allclose(doc.tensor.ravel(), ops.to_numpy(single.tensor).ravel(), atol=1e-4)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("text", "message"), [("fail", "a component failed"), ("die", "worker of nlp.pipe stopped")]
)
def test_a_failing_worker_is_reported(noting, text, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        list(noting.pipe(["Fine.", text], n_process=2, batch_size=1))
    assert not multiprocessing.active_children()


def test_a_pipeline_on_the_cpu_keeps_spacys_workers(trained_folder, monkeypatch):
    monkeypatch.setattr(Language, "_multiprocessing_pipe", lambda *arguments: ["spaCy's own"])
    ops_plugin.activate("emulator")
    try:
        with use_ops("cpu"):
            assert list(spacy.load(trained_folder).pipe(["a"], n_process=2)) == ["spaCy's own"]
    finally:
        ops_plugin.deactivate()


def test_only_enabled_components_must_be_picklable(noting):
    noting.get_pipe("ner").scorer = threading.Lock()
    with pytest.raises(TypeError, match="Disable the component"):
        list(noting.pipe(["a"], n_process=2))
    assert [doc.text for doc in noting.pipe(["a"], n_process=2, disable=["ner"])] == ["a"]


KILLED = """
    import itertools, os, signal, sys, spacy, ops_plugin
    if __name__ == "__main__":
        ops_plugin.activate("emulator")
        for doc in spacy.load(sys.argv[1]).pipe(itertools.repeat("a"), n_process=2, batch_size=1):
            os.kill(os.getpid(), signal.SIGKILL)
"""


def test_workers_leave_with_a_killed_parent(trained_folder, tmp_path):
    (tmp_path / "temporary").mkdir()
    # The workers share the parent's output, which therefore ends only when they do.
    finish(start(tmp_path, KILLED, trained_folder, TMPDIR=str(tmp_path / "temporary")), status=-9)
    assert not list(tmp_path.glob("temporary/tmp*"))


HALF_GUARDED = """
    import sys, spacy, ops_plugin
    ops_plugin.activate(sys.argv[2])
    list(spacy.load(sys.argv[1]).pipe(["a", "b"], n_process=2))
    if __name__ == "__main__":
        print("done")
"""


def test_a_script_with_work_outside_its_main_guard_is_told_so(device, trained_folder, tmp_path):
    _, errors = finish(start(tmp_path, HALF_GUARDED, trained_folder, device), status=1)
    assert "must keep its work under" in errors.splitlines()[-1]


FORKING = """
    import os, sys, spacy, ops_plugin
    ops_plugin.activate("gpu")
    plain, fused = spacy.load(sys.argv[1]), ops_plugin.accelerate(spacy.load(sys.argv[1]))
    if os.fork() == 0:
        for call in (plain, fused, ops_plugin.activate):
            try:
                call("gpu")
            except RuntimeError as error:
                print(error, flush=True)
        os._exit(0)
    os.wait()
    print(len(fused("still works")))
"""


@pytest.mark.gpu
def test_a_forked_process_is_told_what_to_do(trained_folder, tmp_path):
    *refusals, parent = finish(start(tmp_path, FORKING, trained_folder))[0].splitlines()
    assert ['"spawn"' in line for line in refusals] == [True] * 3
    assert parent == "2"


COLD = f"""
    import json, sys, ops_plugin, spacy
    ops_plugin.activate(sys.argv[2])
    nlp = ops_plugin.accelerate(spacy.load(sys.argv[1], exclude=["parser", "ner"]))
    print(json.dumps(nlp({TEXTS[0]!r}).to_array("TAG").tolist()))
"""


def expected_tags(folder):
    return [token[ATTRIBUTES.index("TAG")] for token in on_cpu(folder, TEXTS[:1])[0]]


def test_four_processes_fill_an_empty_cache_at_once(device, trained_folder, tmp_path):
    cache = tmp_path / "cache"
    processes = [
        start(tmp_path, COLD, trained_folder, device, CUDA_OPS_CACHE_DIR=str(cache)) for _ in range(4)
    ]
    assert [json.loads(finish(process)[0]) for process in processes] == [expected_tags(trained_folder)] * 4
    assert {path.suffix for path in cache.iterdir()} == {""}


def test_a_home_that_cannot_be_written(device, trained_folder, tmp_path):
    # Nothing can be made beneath a file, even by root.
    (tmp_path / "home").touch()
    homes = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "CUDA_OPS_CACHE_DIR": ""}
    out, errors = finish(start(tmp_path, COLD, trained_folder, device, **homes))
    assert json.loads(out) == expected_tags(trained_folder)
    assert errors.count("Set CUDA_OPS_CACHE_DIR") == 1
