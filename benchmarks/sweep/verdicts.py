"""Judging the sweep's rows against today's bars, and showing them in a terminal."""

import re
from collections import defaultdict

from ..ops.verdicts import figure
from ..results import Row
from .suite import CASES, MOST_COMPILES

MOST_KERNELS_SHOWN, MOST_NAMES_SHOWN = 5, 6


def over_stock(row: Row) -> float | None:
    """Our time over stock's, if both have one."""
    times = row.get("us", [])
    return times[0] / times[1] if len(times) == 2 else None


def is_missed(row: Row) -> bool:
    if "compiles" in row:
        return row["compiles"] > MOST_COMPILES
    ratio = over_stock(row)
    return ratio is not None and ratio > CASES[row["name"]].bar


def slow_rows(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "us" in row and is_missed(row)]


def miss_table(rows: list[Row]) -> list[str]:
    """The worst comes last, where it is seen even if the start of the output is cut off."""
    lines = [
        f"{row['name']} | {figure(row['us'][0])} | {figure(row['us'][1])} | {over_stock(row):.2f}"
        for row in sorted(slow_rows(rows), key=over_stock)
    ]
    return ["Missed | ours, us | stock, us | ratio", *lines] if lines else []


def error_list(rows: list[Row]) -> list[str]:
    """A line for each message, whatever its figures, since a fault in shared code fails many cases."""
    alike = defaultdict(list)
    for row in rows:
        if "error" in row:
            alike[re.sub(r"[\d.]+", "", row["error"])].append(row)
    return [
        f"Error in {'; '.join(row['name'] for row in group[:MOST_NAMES_SHOWN])} ({len(group)} in all): "
        f"{group[0]['error']}"
        for group in alike.values()
    ]


def kernel_list(kernels: dict[str, dict[str, float]]) -> list[str]:
    lines = []
    for name, times in kernels.items():
        longest = sorted(times, key=times.__getitem__, reverse=True)[:MOST_KERNELS_SHOWN]
        shown = ", ".join(f"{kernel[:32]} {figure(times[kernel])}" for kernel in longest)
        lines.append(f"{name}: busy {figure(sum(times.values()))} us: {shown}")
    return lines


def summary(rows: list[Row]) -> str:
    compiles = "".join(
        f" Softmax over widths 1 to 512 compiles {row['compiles']} kernels, and may compile {MOST_COMPILES}."
        for row in rows
        if "compiles" in row
    )
    return (
        f"Of {len(rows)} cases, {sum(map(is_missed, rows))} miss their bar and "
        f"{sum('error' in row for row in rows)} have errors. "
        f"{sum('stock' in row for row in rows)} have no ratio, as stock fails there.{compiles}"
    )
