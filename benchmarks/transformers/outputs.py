"""Reading a curated transformer's output from docs, and measuring how far two outputs lie apart."""

from collections.abc import Sequence

import numpy
from spacy.language import Language
from thinc.types import Floats2d, Ragged

PRECISIONS = "float32", "float16", "bfloat16"
# Float32 sums that differ only in their order stay well within this, through twelve layers.
MOST_FLOAT32_ERROR = 1e-4


def last_layers(nlp: Language, texts: Sequence[str]) -> list[Ragged]:
    """Each text's `trf_data` on the host. Only the transformer runs."""
    to_host = nlp.get_pipe("transformer").model.ops.to_numpy
    with nlp.select_pipes(enable="transformer"):
        states = (doc._.trf_data.last_hidden_layer_state for doc in nlp.pipe(texts))
        return [Ragged(to_host(state.dataXd).copy(), to_host(state.lengths).copy()) for state in states]


def relative_error(found: Sequence[Floats2d], expected: Sequence[Floats2d]) -> float:
    """The norm of all the differences over the norm of all the expected values, to three digits."""
    if [array.shape for array in found] != [array.shape for array in expected]:
        raise ValueError("the outputs have other shapes than stock's")
    differences = [numpy.linalg.norm(ours - stock) for ours, stock in zip(found, expected, strict=True)]
    error = numpy.linalg.norm(differences) / numpy.linalg.norm(list(map(numpy.linalg.norm, expected)))
    return float(f"{error:.3g}")


def layer_error(found: Sequence[Ragged], expected: Sequence[Ragged]) -> float:
    return relative_error([state.dataXd for state in found], [state.dataXd for state in expected])
