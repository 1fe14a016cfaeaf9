"""The tables of single calls, the example server, the soak and starting up."""

from ..results import Row
from .figures import REQUESTS_A_SECOND, Figure, side_by_side
from .saved import Saved
from .tables import Line, Table, number

MEDIAN_CALL = "calls/nlp(text), median"
# Only the plugin's side of these rows is shown. The others did different work, such as serial calls.
PLUGIN_ALONE = {
    "calls/nlp(text), 99th percentile, beside the CPU's median": "`nlp(text)`, 99th percentile",
    "calls/32 threads through the Batcher, beside serial calls": "32 threads through the `Batcher`",
}
LONE_CALLER = "calls/a lone caller through the Batcher, median"
SERVER_UNITS = {"per_second": REQUESTS_A_SECOND, "median_ms": "median ms", "p99_ms": "99th percentile ms"}


def calls(saved: Saved) -> Table:
    figures = [Figure.of(row, "`nlp(text)`, median") for row in saved.named("serving", MEDIAN_CALL)]
    for row in saved.named("serving", *PLUGIN_ALONE):
        figures.append(Figure(PLUGIN_ALONE[row["name"]], row["unit"], {"ours": row["values"]["ours"]}, row))
    for row in saved.named("serving", LONE_CALLER):
        added = row["values"]["ours"] - row["values"]["direct"]
        figures.append(Figure("What the `Batcher` adds for a lone caller", row["unit"], {"ours": added}, row))
    return side_by_side(figures)


def server_figure(rows: list[Row], key: str) -> Figure:
    """`rows` has a row for each side under the same load."""
    n_clients, n_refused = rows[0]["clients"], sum(row["refused"] for row in rows)
    label = "1 client" if n_clients == 1 else f"{n_clients} clients"
    if n_refused:
        label += f", {n_refused:,} refused"
    return Figure(label, SERVER_UNITS[key], {row["side"]: row[key] for row in rows}, rows[0])


def server(saved: Saved) -> Table:
    loads = sorted({row["clients"] for row in saved.rows("serving", "server/")})
    sides = [saved.rows("serving", f"server/.*/{n_clients}$") for n_clients in loads]
    return side_by_side([server_figure(rows, key) for key in SERVER_UNITS for rows in sides])


def soak(saved: Saved) -> Table:
    lines = []
    for row in saved.named("serving", "soak"):
        counts = [f"{count:,}" for count in (row["requests"], *row["counts"].values())]
        peaks = ["{:,}, then {:,}".format(*row[key]) for key in ("host_mib", "gpu_mib")]
        lines.append(Line([*counts, *peaks], [row]))
    header = ["Requests", "Answered", "Bad texts", "Given up", "Wrong", "Lost", "Host MiB", "GPU MiB"]
    return Table(header, lines, text_columns=())


def first_result(saved: Saved) -> Table:
    return side_by_side([Figure.of(row) for row in saved.rows("pipelines", "start/")])


def imports(saved: Saved) -> Table:
    lines = [Line([row["name"], number(row["ms"])], [row]) for row in saved.rows("imports")]
    return Table(["Stage", "ms"], lines)
