"""Keeps each token's row of `doc.tensor` when tokens are merged on a card.

spaCy shifts the rows within the tensor, and CUDA leaves the result of a copy onto itself undefined.
"""

from collections.abc import Callable
from importlib import import_module

import numpy
from thinc.api import get_array_module

from .rebinding import WHILE_ACTIVE

# spaCy's function takes NumPy's arrays and CuPy's, whose interface is the same.
Resize = Callable[[numpy.ndarray, list[tuple[int, int]]], numpy.ndarray]


def _gathering(stock: Resize) -> Resize:
    def resize(tensor: numpy.ndarray, merged: list[tuple[int, int]]) -> numpy.ndarray:
        kept_rows = stock(numpy.arange(len(tensor)), merged)
        return tensor[get_array_module(tensor).asarray(kept_rows)]

    return resize


def rebind() -> None:
    WHILE_ACTIVE.wrap(import_module("spacy.tokens._retokenize"), "_resize_tensor", _gathering)
