import gc
import warnings
from itertools import cycle, islice

import numpy
import pytest
import spacy
from serving import TEXTS, annotations, finish, load, on_cpu, start
from spacy.training import Example
from thinc.api import get_current_ops

import ops_plugin
from ops_plugin.cli.sample import sample_docs
from ops_plugin.fusion import batch
from ops_plugin.fusion.fusing import precision_of

MIB = 2**20
LISTENER = {"model": {"tok2vec": {"@architectures": "spacy.Tok2VecListener.v1", "width": 96}}}


@pytest.fixture
def pool():
    import cupy

    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool
    ops_plugin.deactivate()


def listening_pipeline(device, **options):
    """The default sizes, with a shared tok2vec that leaves a tensor on each doc."""
    ops_plugin.activate(device)
    nlp = spacy.blank("en")
    nlp.add_pipe("tok2vec")
    for name in ("tagger", "parser", "ner"):
        nlp.add_pipe(name, config=LISTENER)
    examples = [Example(nlp.make_doc(doc.text), doc) for doc in sample_docs(nlp.vocab)]
    optimizer = ops_plugin.accelerate(nlp, **options).initialize(lambda: examples)
    for _ in range(3):
        nlp.update(examples, sgd=optimizer)
    return nlp


def test_host_tensors_change_only_where_tensors_are(device):
    nlp, texts = listening_pipeline(device), [*TEXTS, ""]
    expected = list(nlp.pipe(texts))
    ops_plugin.accelerate(nlp, host_tensors=True)
    docs = list(nlp.pipe(texts))
    assert annotations(docs) == annotations(expected)
    for doc, other in zip(docs, expected, strict=True):
        assert type(doc.tensor) is numpy.ndarray
        numpy.testing.assert_array_equal(doc.tensor, get_current_ops().to_numpy(other.tensor))


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_a_second_call_keeps_the_options(device, precision):
    nlp = listening_pipeline(device, precision=precision, host_tensors=True)
    senter = nlp.add_pipe("senter")
    assert ops_plugin.explain(ops_plugin.accelerate(nlp)).count("fused with TF32") == 5
    assert precision_of([senter.model]) == precision
    assert nlp.get_pipe("tok2vec")._host_tensors
    assert "TF32" not in ops_plugin.explain(ops_plugin.accelerate(nlp, precision="float32"))


def test_tf32_on_a_card_without_it_warns(device, trained_folder, monkeypatch):
    monkeypatch.setattr(ops_plugin.activate(device)._device, "has_tf32", False)
    with pytest.warns(RuntimeWarning, match="no TF32"):
        load(trained_folder, device, precision="tf32")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*TF32")
        load(trained_folder, device, precision="float16")


def test_memory_zones(device, trained_folder):
    nlp = load(trained_folder, device)
    for _ in range(2):
        with nlp.memory_zone():
            assert annotations(nlp.pipe(TEXTS)) == on_cpu(trained_folder)


def test_listeners_read_the_batchs_vectors_without_a_copy(device, monkeypatch):
    nlp = listening_pipeline(device)
    monkeypatch.setattr(batch, "flatten", None)
    docs = list(nlp.pipe(TEXTS))
    with pytest.raises(TypeError, match="not callable"):
        list(nlp.get_pipe("tagger").pipe(docs[::-1]))


def test_an_uneven_batch_takes_the_work_of_an_even_one(trained_folder, monkeypatch):
    # The second batch of a size class would be recorded.
    monkeypatch.setattr("ops_plugin.fusion.size_classes.MOST_ROWS", 0)
    nlp, words = load(trained_folder, "emulator"), " ".join(TEXTS).split() * 20
    counts = get_current_ops()._device.counts
    work = []
    for sizes in ([40] * 10, [400 - 9 * 5, *[5] * 9]):
        texts = [" ".join(words[:size]) for size in sizes]
        counts.clear()
        assert annotations(nlp.pipe(texts)) == on_cpu(trained_folder, texts)
        work.append(dict(counts))
    ops_plugin.deactivate()
    assert work[0] == work[1]


@pytest.mark.parametrize("texts", [[], [""], ["", ""], ["   "], ["", " \n ", "a"]], ids=repr)
def test_empty_input(device, trained_folder, texts):
    nlp, expected = load(trained_folder, device), on_cpu(trained_folder, texts)
    assert annotations(nlp.pipe(texts)) == annotations(map(nlp, texts)) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("keep", [False, True])
def test_memory_is_flat_over_200_000_texts(pool, keep):
    nlp, kept, sizes = listening_pipeline("gpu", host_tensors=keep), [], []
    for i, doc in enumerate(nlp.pipe(islice(cycle(TEXTS), 200_000), batch_size=1200), start=1):
        if keep:
            kept.append(doc)
        if i % 24_000 == 0:
            sizes.append(pool.total_bytes())
    assert sizes == [sizes[0]] * 8


@pytest.mark.gpu
def test_loading_and_deleting_frees_everything(pool, trained_folder):
    for _ in range(20):
        load(trained_folder, "gpu")(TEXTS[0])
        gc.collect()
        assert pool.used_bytes() == 0
    assert pool.total_bytes() > 0


@pytest.mark.gpu
def test_a_long_text_in_512_mib_and_then_in_too_little(pool):
    nlp, text = listening_pipeline("gpu"), " ".join(islice(cycle(TEXTS), 8200))
    expected = annotations([nlp(text)])
    assert len(expected[0]) > 100_000
    pool.free_all_blocks()
    pool.set_limit(size=512 * MIB)
    assert annotations([nlp(text)]) == expected

    short = annotations(nlp.pipe(TEXTS))
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 16 * MIB)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        nlp(text)
    assert annotations(nlp.pipe(TEXTS)) == short


@pytest.mark.gpu
def test_a_copy_or_an_upload_that_does_not_fit_gets_advice(pool):
    ops = ops_plugin.activate("gpu")
    X, lengths = ops.alloc2f(2048, 1024), numpy.zeros(MIB, "int64")
    pool.set_limit(size=pool.total_bytes() + MIB)
    for call in (lambda: ops.reduce_sum(X.T, [1024]), lambda: ops.reduce_sum(X[:0], lengths)):
        with pytest.raises(MemoryError, match="Lower batch_size"):
            call()


WITH_PYTORCH = """
    import sys, cupy, spacy, torch, ops_plugin
    from thinc.api import PyTorchWrapper, chain, with_array
    hooks = {name: {"@callbacks": f"ops_plugin.{call}.v1"}
             for name, call in [("before_creation", "activate"), ("after_pipeline_creation", "accelerate")]}
    nlp = spacy.load(sys.argv[1], config={"nlp": hooks, "training": {"gpu_allocator": "pytorch"}})
    expected = [token.tag for token in nlp(sys.argv[2])]
    identity = torch.nn.Linear(32, 32).cuda()
    torch.nn.init.eye_(identity.weight), torch.nn.init.zeros_(identity.bias)
    nlp.get_pipe("tagger").model.layers.insert(1, with_array(PyTorchWrapper(identity)))
    assert [token.tag for token in ops_plugin.accelerate(nlp)(sys.argv[2])] == expected
    assert "as before: pytorch" in ops_plugin.explain(nlp)
    print(cupy.get_default_memory_pool().total_bytes(), torch.cuda.memory_allocated() > 500_000)
"""


@pytest.mark.gpu
def test_sharing_with_pytorch(trained_folder, tmp_path):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    assert finish(start(tmp_path, WITH_PYTORCH, trained_folder, TEXTS[0]))[0].split() == ["0", "True"]
