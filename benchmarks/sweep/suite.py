"""Every case of the sweep, by its name."""

from . import array_cases, layer_cases, sequence_cases

CASES = {case.name: case for part in (array_cases, sequence_cases, layer_cases) for case in part.CASES}

COMPILES = "softmax/compiles for widths 1 to 512"
MOST_COMPILES = 8
