"""The tables of single calls, the example server and the soak."""

from ..results import Row
from .markdown import number, ratio, table

SIDE_NAMES = {"ours": "ours", "stock": "stock", "cpu": "one CPU core"}


def _outcome(row: Row) -> str:
    return "met" if row["met"] else "**missed**"


def _call_line(row: Row) -> list[str]:
    values, ours = row["values"], row["values"]["ours"]
    others = [
        f"{number(values[side])} ({ratio(values[side] / ours)})" if side in values else ""
        for side in ("stock", "cpu")
    ]
    if "limit" in values:
        direct = values["direct"]
        bar = f"at most {values['limit'] - direct:.1f} over the {number(direct)} of nlp(text)"
    else:
        bar = ", ".join(f"{factor:g}x {SIDE_NAMES[side]}" for side, factor in row["bars"].items())
    return [
        f"{row['name'].partition('/')[2]} ({row['unit']})",
        number(ours),
        *others,
        f"{bar}: {_outcome(row)}",
    ]


def _server_cell(row: Row | None) -> str:
    if row is None:
        return ""
    refused = f", **{row['refused']:,} refused**" if row["refused"] else ""
    return f"{number(row['per_second'])} ({number(row['median_ms'])}, {number(row['p99_ms'])}){refused}"


def _soak_line(row: Row) -> list[str]:
    counts = [f"{count:,}" for count in (row["requests"], *row["counts"].values())]
    return [*counts, *("{:,}, {:,}".format(*row[key]) for key in ("host_mib", "gpu_mib")), _outcome(row)]


def serving_tables(rows: list[Row]) -> list[str]:
    calls = [_call_line(row) for row in rows if row["name"].startswith("calls/")]
    loads = {(row["clients"], row["side"]): row for row in rows if row["name"].startswith("server/")}
    servers = [
        [str(n_clients), *(_server_cell(loads.get((n_clients, side))) for side in SIDE_NAMES)]
        for n_clients in sorted({n_clients for n_clients, _ in loads})
    ]
    counted = "Requests", "Answered", "Bad texts", "Given up", "Wrong", "Lost"
    return [
        *table("A new sentence per call.", ["Work", *SIDE_NAMES.values(), "Bar"], calls),
        *table(
            "The example server's requests a second. In brackets are the median and 99th percentile, in ms.",
            ["Clients", *SIDE_NAMES.values()],
            servers,
        ),
        *table(
            "The soak. Memory is the peak of the first half, then of the second.",
            [*counted, "Host MiB", "GPU MiB", "Bar"],
            [_soak_line(row) for row in rows if row["name"] == "soak"],
        ),
    ]
