"""The ways in which the plugin's answer is held against the reference's."""

from collections.abc import Iterable, Sequence

import numpy
from spacy.tokens import Doc

from ops_plugin.cli.agreement import Annotated, collect_annotations, measure_agreement

from .workload import Verdict

# Float32 sums in another order can decide a close call the other way.
LEAST_AGREEMENT = 0.999


def annotations(docs: Iterable[Doc]) -> list[Annotated]:
    return list(map(collect_annotations, docs))


def same_annotations(
    ours: list[Annotated], reference: list[Annotated], least: float = LEAST_AGREEMENT
) -> Verdict:
    """Each kind of annotation must agree, and there must be some."""
    if [doc.text for doc in ours] != [doc.text for doc in reference]:
        return Verdict(False, "the docs have other texts")
    if not (kinds := measure_agreement(reference, ours)):
        return Verdict(False, "neither side made any annotations")
    differing = {name: kind.total - kind.same for name, kind in kinds.items() if kind.same < kind.total}
    note = f"{sum(differing.values()):,} of {sum(kind.total for kind in kinds.values()):,} annotations differ"
    details = ", ".join(f"{name.lower()} {count:,}" for name, count in differing.items())
    passes = all(kind.same >= least * kind.total for kind in kinds.values())
    return Verdict(passes, f"{note} ({details})" if details else note)


def close_arrays(most: float, ours: Sequence[numpy.ndarray], reference: Sequence[numpy.ndarray]) -> Verdict:
    """The error is the norm of all the differences over the norm of all the reference's values."""
    if [array.shape for array in ours] != [array.shape for array in reference]:
        return Verdict(False, "the outputs have other shapes")
    differences = [numpy.linalg.norm(a - b) for a, b in zip(ours, reference, strict=True)]
    error = numpy.linalg.norm(differences) / numpy.linalg.norm(list(map(numpy.linalg.norm, reference)))
    return Verdict(bool(error <= most), f"relative error {error:.1e}")


def close_losses(ours: float, reference: float) -> Verdict:
    """It finds gross faults only, since each backend draws its own weights and dropout masks."""
    return Verdict(
        bool(2 / 3 * reference < ours < 3 / 2 * reference), f"loss {ours:.4g} against {reference:.4g}"
    )


def require_same_bytes(first: object, second: object) -> dict[str, float]:
    if first != second:
        raise RuntimeError("two runs from one seed gave different weights")
    return {"same bytes twice": True}
