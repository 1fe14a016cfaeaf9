"""The table: a module per family of ops, each with its cases and their float64 references."""

from . import activations, embedding, maxout, pad, reductions, seq2col

CASES = [
    case for family in (activations, embedding, maxout, pad, reductions, seq2col) for case in family.CASES
]
BY_NAME = {case.name: case for case in CASES}
