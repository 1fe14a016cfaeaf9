"""Does the same work with stock on the CPU and with the plugin, and reads what came of it."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import transformers
from curated_transformers.models.curated_transformer import CuratedTransformer
from fusion.compare import assert_close, host
from spacy_curated_transformers.models.output import DocTransformerOutput
from spacy_curated_transformers.pipeline import transformer as curated_component
from thinc.api import use_ops
from tiny_pipelines import load, saved
from tiny_vocabularies import TEXTS

import ops_plugin

COLUMNS = ["ORTH", "TAG", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE"]
HF_MODULES = ["BertModel", "RobertaModel", "XLMRobertaModel", "DistilBertModel", "ElectraModel"]


@contextmanager
def module_calls():
    """A list that gains an item when a transformer's own PyTorch code runs. A hook would make it run."""
    calls = []

    def counting(forward):
        def count(self, *args, **kwargs):
            calls.append(type(self).__name__)
            return forward(self, *args, **kwargs)

        return count

    with ExitStack() as stack:
        for kind in [CuratedTransformer, *(getattr(transformers, name) for name in HF_MODULES)]:
            stack.enter_context(mock.patch.object(kind, "forward", counting(kind.forward)))
        yield calls


@contextmanager
def packed_only():
    with module_calls() as calls:
        yield
    assert not calls, "the transformer's own module ran, and not the packed encoder"


def on_stock(pipes, work):
    # Stock cannot train with today's NumPy, which refuses `float(cum_loss)` for a shape of (1,). Only that
    # call is patched, and only on this side.
    with use_ops("numpy"), mock.patch.object(curated_component, "float", np.ndarray.item, create=True):
        return work(load(pipes))


@contextmanager
def activated(ops, pipes):
    """The pipeline on the device, and not yet accelerated."""
    saved(pipes)
    ops_plugin.activate("emulator" if ops.name == "cuda-emulator" else "gpu")
    try:
        yield load(pipes)
    finally:
        ops_plugin.deactivate()


@contextmanager
def accelerated(ops, pipes, **options):
    with activated(ops, pipes) as nlp:
        yield ops_plugin.accelerate(nlp, **options)


def on_plugin(ops, pipes, work, **options):
    with accelerated(ops, pipes, **options) as nlp, packed_only():
        return work(nlp)


def check(ops, pipes, work=None):
    """The packed encoder gives what stock gives, within float32's rounding. Returns that."""
    work = work or piped()
    expected = on_stock(pipes, work)
    actual = on_plugin(ops, pipes, work)
    assert_close(actual, expected)
    return actual


def check_own_module(ops, pipes, work=None):
    """The transformer's own module runs, and gives what stock gives. Returns what `explain` then says."""
    work = work or piped()
    expected = on_stock(pipes, work)
    with accelerated(ops, pipes) as nlp, module_calls() as calls:
        assert_close(work(nlp), expected)
        assert calls
        return ops_plugin.explain(nlp)


def piped(texts=TEXTS, **options):
    return lambda nlp: [contents(doc) for doc in nlp.pipe(texts, **options)]


def contents(doc):
    data = doc._.trf_data
    read = curated_contents if isinstance(data, DocTransformerOutput) else hf_contents
    return {"annotations": doc.to_array(COLUMNS).tolist(), "trf_data": None if data is None else read(data)}


def exactly(array):
    return None if array is None else (str(array.dtype), array.shape, host(array).tolist())


def floats(array):
    assert array.dtype == "float32"
    return host(array)


def curated_contents(data):
    return {
        "last_layer_only": data.last_layer_only,
        "lengths": [exactly(layer.lengths) for layer in data.all_outputs],
        "rows": [floats(layer.dataXd) for layer in data.all_outputs],
    }


def hf_contents(data):
    """All but the values in the rows of padding, which the packed encoder does not compute."""
    pieces = data.wordpieces
    is_piece = host(pieces.attention_mask).astype(bool)

    def read(name, output):
        if isinstance(output, list | tuple):
            return [read(name, each) for each in output]
        is_padded = name in ("last_hidden_state", "hidden_states")
        return output.shape, floats(output)[is_piece] if is_padded else floats(output)

    return {
        "types": [type(each).__name__ for each in (data, pieces, data.model_output, data.align)],
        "strings": pieces.strings,
        "lengths": pieces.lengths,
        "arrays": [
            exactly(each) for each in (pieces.input_ids, pieces.attention_mask, pieces.token_type_ids)
        ],
        "align": [exactly(data.align.dataXd), exactly(data.align.lengths)],
        "order": list(data.model_output),
        "outputs": {name: read(name, output) for name, output in data.model_output.items()},
    }


def last_rows(docs):
    """The last layer's rows in the `contents` of some docs, as one matrix."""
    found = [doc["trf_data"] for doc in docs]
    return np.vstack([d["rows"][-1] if "rows" in d else d["outputs"]["last_hidden_state"][1] for d in found])


def distance(actual, expected):
    """Relative, in the Euclidean norm."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def assert_same_bits(actual, expected):
    np.testing.assert_equal(actual, expected)
