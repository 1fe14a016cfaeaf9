"""An accelerated model does all that the same model does unaccelerated, and nothing else."""

from collections import Counter

import pytest

from ops_plugin import activate

from .models.comparing import Reference, differences_from
from .models.drawing import draw_case
from .search import Findings, seed_chunks

VARIABLE = "GENERATED_MODELS"
CHUNK_SIZE = 200
# The most cases of a chunk that may be compared in part, or not at all. More would hollow the search out.
LIMITS = {
    "redrawn": 30,
    "thinc fails": 16,
    "what a backward pass reads was overwritten": 10,
    "rounding decides": 10,
    "nothing to accelerate": 30,
}


def draw_reference(seed, notes):
    """Draws again if thinc cannot run the model forward, such as for the maximum of an empty sequence."""
    for attempt in range(10):
        reference = Reference(draw_case(seed, attempt))
        if reference.goes_forward:
            return reference
        notes["redrawn"] += 1
    pytest.fail(f"thinc can run none of the models of seed {seed}, such as\n{reference.case}")


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:Degrees of freedom")
@pytest.mark.parametrize("seeds", seed_chunks(VARIABLE, 1000, CHUNK_SIZE))
def test_accelerating_a_model_makes_no_difference(device, seeds):
    activate(device)
    findings, notes = Findings(VARIABLE), Counter()
    for seed in seeds:
        reference = draw_reference(seed, notes)
        findings.add(seed, str(reference.case), differences_from(reference))
        notes.update(reference.notes)
    findings.fail_if_any()
    assert {note: count for note, count in notes.items() if count > LIMITS[note]} == {}
