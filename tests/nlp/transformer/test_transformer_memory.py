"""Long docs go through in slabs, and running out of memory is explained and survived."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from against_stock import accelerated, check, contents, on_stock, packed_only, piped
from fusion.compare import assert_close
from tiny_pipelines import PACKAGES, alone, tagging
from tiny_vocabularies import TEXTS, plain_texts
from transformer_updates import one_update, update

pytestmark = pytest.mark.parametrize("package", PACKAGES)
SLAB_ROWS = 64
LONG_TEXTS = plain_texts(3, 150, 9)


@pytest.fixture
def small_slabs(monkeypatch):
    monkeypatch.setattr("ops_plugin.nlp.transformers.encoder.slabs.MOST_SLAB_ROWS", SLAB_ROWS)


def products():
    return mock.patch("torch.nn.functional.linear", wraps=torch.nn.functional.linear)


@contextmanager
def out_of_memory():
    """In the encoder's products, and in launching a graph of them."""
    error = torch.OutOfMemoryError("CUDA out of memory.")
    with (
        mock.patch("torch.nn.functional.linear", side_effect=error),
        mock.patch("torch.cuda.CUDAGraph.replay", side_effect=error),
    ):
        yield


def test_a_long_doc_goes_through_in_slabs(ops, package, small_slabs):
    def work(nlp):
        return piped(LONG_TEXTS)(nlp), contents(nlp(LONG_TEXTS[1]))

    expected = on_stock(alone(package), work)
    with accelerated(ops, alone(package)) as nlp, packed_only(), products() as linear:
        assert_close(work(nlp), expected)
    # The doc has over 220 rows. A slab ends with a whole span, and may be padded to its size class.
    assert max(call.args[0].shape[:-1].numel() for call in linear.call_args_list) <= 2 * SLAB_ROWS


def test_gradients_do_not_depend_on_slabs(ops, package, small_slabs):
    check(ops, tagging(package), lambda nlp: one_update(nlp, LONG_TEXTS))


@pytest.mark.parametrize("work", [piped(), lambda nlp: contents(nlp(TEXTS[1]))], ids=["pipe", "call"])
def test_running_out_of_memory(ops, package, work):
    expected = on_stock(tagging(package), work)
    with accelerated(ops, tagging(package)) as nlp, packed_only():
        for _ in range(2):
            # The second time, a lone call is being recorded.
            with out_of_memory(), pytest.raises(torch.OutOfMemoryError, match="batch_size"):
                work(nlp)
            assert_close(work(nlp), expected)


def test_running_out_of_memory_in_training(ops, package):
    expected = on_stock(tagging(package), one_update)
    with accelerated(ops, tagging(package)) as nlp, packed_only():
        with out_of_memory(), pytest.raises(torch.OutOfMemoryError, match="batch"):
            update(nlp)
        assert_close(one_update(nlp), expected)
