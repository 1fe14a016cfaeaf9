"""The table: a module per family of ops, each with its cases and their float64 references."""

from . import (
    activations,
    embedding,
    ends,
    features,
    flatten,
    maxout,
    more_activations,
    norms,
    pad,
    prelu,
    reductions,
    renorm,
    seq2col,
    softmax,
    transforms,
    updates,
)

CASES = [
    case
    for family in (
        activations,
        more_activations,
        norms,
        prelu,
        renorm,
        softmax,
        embedding,
        maxout,
        pad,
        reductions,
        seq2col,
        ends,
        features,
        flatten,
        transforms,
        updates,
    )
    for case in family.CASES
]
BY_NAME = {case.name: case for case in CASES}
