"""PyTorch's packed attention is used only where it gives the right values."""

import math
from unittest import mock

import pytest
import torch
from against_stock import accelerated, on_stock, packed_only, piped
from fusion.compare import assert_close
from tiny_pipelines import tagging

from ops_plugin.nlp.transformers.encoder.attention import PackedAttention, has_packed_attention
from ops_plugin.nlp.transformers.encoder.tensors import place_of


@pytest.fixture(autouse=True)
def nothing_probed():
    has_packed_attention.cache_clear()
    yield
    has_packed_attention.cache_clear()


def kernel_that_writes_nothing(leftover):
    def attend(self, rows, n_heads, dropout):
        return rows.new_full((len(rows), rows.shape[1] // 3), leftover)

    return mock.patch.object(PackedAttention, "__call__", attend)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("head_size", [8, 64])
def test_the_probe_passes_a_kernel_that_works(ops, dtype, head_size):
    if dtype == torch.bfloat16 and not ops._device.has_bfloat16:
        pytest.skip("this card has no bfloat16")
    assert has_packed_attention(place_of(ops._device), dtype, head_size)


@pytest.mark.parametrize("leftover", [0, math.nan])
def test_a_kernel_that_writes_nothing_gives_way_to_padded_attention(ops, leftover):
    expected = on_stock(tagging("curated"), piped())
    with (
        accelerated(ops, tagging("curated")) as nlp,
        packed_only(),
        kernel_that_writes_nothing(leftover),
        pytest.warns(RuntimeWarning, match="packed attention failed: its kernel gave wrong values"),
    ):
        assert_close(piped()(nlp), expected)
