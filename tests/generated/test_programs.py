"""A program sees the same docs and errors as on stock spaCy, and its input is read no further ahead."""

import pytest

from .programs import uses
from .programs.session import compare
from .programs.setups import LANGUAGES, RULES, draw_setup
from .search import Findings, seed_chunks

VARIABLE = "GENERATED_PROGRAMS"
CHUNK_SIZE = 20
# spaCy warns of rulers with no patterns, and of lemmatizers with no parts of speech.
pytestmark = [
    pytest.mark.filterwarnings(r"ignore:\[W(036|108)"),
    pytest.mark.usefixtures("tokenized_in_batches", "rules_always_pay"),
]

PROGRAMS = [
    uses.stream_any_input,
    uses.stream_into_rules,
    uses.call_on_any_input,
    uses.slice_one_iterator,
    uses.stop_early_and_interleave,
    uses.change_rules_between_calls,
    uses.edit_special_cases_unnoticed,
    uses.change_rules_in_the_loop,
    uses.change_rules_in_a_component,
    uses.meet_bad_input,
    uses.handle_errors,
    uses.use_memory_zones,
    uses.use_a_copy,
    uses.call_components_alone,
    uses.replace_parts,
]


def search(program, cases, device):
    findings, n_compared = Findings(VARIABLE), 0
    for seed, case in cases.items():
        events, found = compare(program, case, seed, device)
        findings.add(seed, str(case), found)
        n_compared += any(event.kind == "doc" for event in events)
    findings.fail_if_any()
    # Near ties, and errors that come before any doc, must not hollow the search out.
    assert n_compared >= len(cases) * 3 // 4


@pytest.mark.parametrize("seeds", seed_chunks(VARIABLE, 4, CHUNK_SIZE))
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_sees_no_difference(device, program, seeds):
    editor = "generated_rule_editor" if program is uses.change_rules_in_a_component else "generated_editor"
    # Odd seeds use long batches. Each program gets pipelines of its own.
    cases = {
        seed: draw_setup(
            f"{program.__name__} {seed}",
            ("en", "de", "es")[seed % 3],
            has_models=seed % 4 > 1,
            editor=editor,
        )
        for seed in seeds
    }
    search(program, cases, device)


@pytest.mark.parametrize("seeds", seed_chunks(VARIABLE, 14, CHUNK_SIZE))
def test_awkward_text_gives_the_same_docs_in_every_language(device, seeds):
    cases = {
        seed: draw_setup(seed, LANGUAGES[seed % len(LANGUAGES)], rules=len(RULES), editor=None)
        for seed in seeds
    }
    search(uses.annotate_long_batches, cases, device)
