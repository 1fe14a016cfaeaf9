"""The table of workers beside one process, with the amount of text from which they pay."""

from ..results import Row
from .markdown import number, ratio, table


def break_even(row: Row) -> str:
    """Seconds over microseconds a word are millions of words."""
    saved = row["values"]["one process"] - row["values"]["ours"]
    return f"{row['start_s'] / saved:.2f}" if saved > 0 else "never"


def workers_table(saved: list[Row]) -> list[str]:
    lines = []
    for row in saved:
        group, _, name = row["name"].partition("/")
        if group == "workers":
            ours, alone = row["values"]["ours"], row["values"]["one process"]
            one_process = f"{number(alone)} ({ratio(alone / ours)})"
            lines.append([name, number(ours), one_process, number(row["start_s"]), break_even(row)])
    header = ["Pipeline", "Workers, µs a word", "One process", "Start-up, s", "Pays from, million words"]
    return table("#### Workers", header, lines)
