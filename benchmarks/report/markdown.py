"""Tables and figures as the docs write them."""

from ..ops.verdicts import figure


def markdown(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 2), "---"]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])


def table(title: str, header: list[str], lines: list[list[str]]) -> list[str]:
    return [title, markdown(header, lines)] if lines else []


def ratio(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x" if value < 2 else f"{figure(value)}x"


def number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
