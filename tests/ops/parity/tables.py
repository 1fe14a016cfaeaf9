"""Results as Markdown, for the terminal and for the page."""

from collections import Counter, defaultdict

from benchmarks.report.tables import markdown

from .outcomes import AGREES, NOT_RUN


def _table(header, lines):
    """The cells are padded, so that a terminal shows columns."""
    lines = [[cell.replace("|", "\\|") for cell in line] for line in (header, *lines)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    header, *lines = [[*map(str.ljust, line[:-1], widths), line[-1]] for line in lines]
    return markdown(header, lines, range(len(header)))


def _overall(outcomes):
    verdicts = {outcome.verdict for outcome in outcomes.values()}
    return "differ" if verdicts - {AGREES, NOT_RUN} else "are unfinished" if NOT_RUN in verdicts else "agree"


def totals(results):
    counts = Counter(map(_overall, results.ops.values()))
    parts = [
        f"{counts[overall]} {overall}" for overall in ("agree", "differ", "are unfinished") if counts[overall]
    ]
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"`{results.backend}` has {len(results.ops)} of the {len(results.ops) + len(results.lacking)} ops: "
        f"{', '.join(parts) or 'none to check'}. ({machine['card']}; {versions}; {machine['time'][:10]})"
    )


def verdicts(results):
    """A row for each op, and a column for each check."""
    lines = [
        [f"`{op}`", *(outcomes[check].verdict if check in outcomes else "" for check in results.checks)]
        for op, outcomes in results.ops.items()
    ]
    return _table(["Op", *results.checks], lines)


def differences(results):
    """Empty if there are none."""
    lines = [
        [f"`{op}`", check, f"`{outcome.how.replace('`', chr(39))}`"]
        for op, outcomes in results.ops.items()
        for check, outcome in outcomes.items()
        if outcome.is_difference
    ]
    return _table(["Op", "Check", "How"], lines) if lines else ""


def side_by_side(runs):
    """A row for each op, and a column for each backend."""

    def cell(outcomes):
        checks = defaultdict(list)
        for check, outcome in outcomes.items():
            if outcome.verdict != AGREES:
                checks[outcome.verdict].append(check)
        return "; ".join(f"{verdict}: {', '.join(names)}" for verdict, names in checks.items()) or AGREES

    ops = dict.fromkeys(op for results in runs for op in results.ops)
    lines = [[f"`{op}`", *(cell(each.ops[op]) if op in each.ops else "" for each in runs)] for op in ops]
    return markdown(["Op", *(f"`{results.backend}`" for results in runs)], lines, range(len(runs) + 1))
