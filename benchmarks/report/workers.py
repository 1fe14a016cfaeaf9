"""The table of workers beside one process, with the amount of text from which they pay."""

from ..results import Row
from .figures import Figure
from .saved import Saved, subject
from .tables import Line, Table, number, ratio


def break_even(row: Row) -> str:
    """Seconds over microseconds a word are millions of words."""
    saved = row["values"]["one process"] - row["values"]["ours"]
    return f"{row['start_s'] / saved:.2f}" if saved > 0 else "never"


def speed(saved: Saved) -> Table:
    lines = []
    for row in saved.rows("pipelines", "workers/"):
        times = [number(row["values"][side]) for side in ("ours", "one process")]
        gain = ratio(Figure.of(row).gain("one process"))
        lines.append(Line([subject(row), *times, gain, number(row["start_s"]), break_even(row)], [row]))
    header = ["Workers (µs a word)", "One process", "Ratio", "Start-up (s)", "Pays from (million words)"]
    return Table(["Pipeline", *header], lines)
