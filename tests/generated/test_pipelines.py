"""An accelerated pipeline gives the whole doc that stock spaCy gives on the CPU, however it is called."""

import random
from collections import Counter

import pytest

from .pipelines.comparing import COPIERS, Route, Stock, differences_from
from .pipelines.drawing import draw_case
from .search import Findings, seed_chunks

VARIABLE = "GENERATED_PIPELINES"
CHUNK_SIZE = 18
CHUNKS = seed_chunks(VARIABLE, CHUNK_SIZE, CHUNK_SIZE)
# The most that a chunk may leave out. More would hollow the search out.
LIMITS = {"routes on which stock fails": 30, "cases redrawn": 7}
pytestmark = pytest.mark.usefixtures("rules_always_pay")


def draw_routes(seed):
    rng = random.Random(seed)
    routes = [Route(), Route(2), Route(3), Route(100), Route(rng.choice((None, 3)), n_threads=3)]
    routes.append(Route(rng.choice((None, 3, 100)), copier=list(COPIERS)[seed % len(COPIERS)]))
    # The first route meets the labels that the entity recognizer lacks, and an empty cache of every kind.
    rng.shuffle(routes)
    return [*routes, Route(100, is_restored=True)]


def search(seed, device, routes, findings, notes, for_workers=False):
    """Draws again if stock cannot annotate the docs, or if a difference may come from a near tie."""
    for attempt in range(5):
        stock = Stock(draw_case(seed, attempt, for_workers=for_workers), routes)
        usable = [route for route in routes if route.serial in stock.expected]
        found = differences_from(stock, device, usable) if usable else {}
        if usable and not any(stock.has_near_tie(route.serial) for route in usable if found[route]):
            notes["routes on which stock fails"] += len(routes) - len(usable)
            findings.add(seed, str(stock.case), [each for route in usable for each in found[route]])
            return stock
        notes["cases redrawn"] += 1
    pytest.fail(f"stock fails or has a near tie in every pipeline of seed {seed}, such as\n{stock.case}")


@pytest.mark.parametrize("seeds", CHUNKS)
def test_accelerating_a_pipeline_makes_no_difference(device, seeds):
    findings, notes = Findings(VARIABLE), Counter()
    for seed in seeds:
        search(seed, device, draw_routes(seed), findings, notes)
    findings.fail_if_any()
    assert {note: count for note, count in notes.items() if count > LIMITS[note]} == {}


@pytest.mark.parametrize("seeds", CHUNKS)
def test_workers_make_no_difference(device, seeds):
    """One pipeline for each chunk, since its workers take seconds to start."""
    findings = Findings(VARIABLE)
    search(seeds[0], device, [Route(2, n_process=2)], findings, Counter(), for_workers=True)
    findings.fail_if_any()
