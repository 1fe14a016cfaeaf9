"""What whole pipelines gain: the few figures in the README's table and chart."""

from .figures import Figure, labelled
from .pipelines import SPEEDS
from .saved import Saved
from .serving import MEDIAN_CALL, server_figure
from .tables import PLUGIN, STOCK, Line, Table, number, ratio
from .training import command_figure
from .transformers import with_weights

Headlines = dict[str, list[Figure]]

TRANSFORMER = {
    "speed/paragraphs, float32": "Paragraphs, float32",
    "speed/paragraphs, float16": "Paragraphs, float16",
    "speed/sentences, float16": "Sentences, float16",
}
# The gain shrinks as the load grows, so the heaviest load is shown too.
SERVER_LOADS = 32, 256


def _transformer(saved: Saved, labels: dict[str, str]) -> list[Figure]:
    rows = saved.named("transformers", *labels)
    return [Figure.of(row, with_weights(labels[row["name"]], row)) for row in rows]


def _training(saved: Saved) -> list[Figure]:
    commands = [
        command_figure(row)._replace(label="CNN, a whole spacy train")
        for row in saved.named("training", "four components/float32")
    ]
    return commands + _transformer(saved, {"speed/a training step, bfloat16": "Transformer step, bfloat16"})


def _serving(saved: Saved) -> list[Figure]:
    figures = [Figure.of(row, "CNN, a sentence per call") for row in saved.named("serving", MEDIAN_CALL)]
    for n_clients in SERVER_LOADS:
        if rows := saved.rows("serving", f"server/.*/{n_clients}$"):
            figure = server_figure(rows, "per_second")
            figures.append(figure._replace(label=f"CNN, HTTP server, {figure.label}"))
    return figures


def choose(saved: Saved) -> Headlines:
    """The figures by group. Any that was not measured beside thinc's CupyOps is left out."""
    groups = {
        "CNN pipeline": labelled(saved.named("pipelines", "whole/new text", "whole/new web text"), SPEEDS),
        "Transformer pipeline": _transformer(saved, TRANSFORMER),
        "Training": _training(saved),
        "Serving": _serving(saved),
    }
    compared = {name: [each for each in figures if each.gain("stock")] for name, figures in groups.items()}
    return {name: figures for name, figures in compared.items() if figures}


def table(headlines: Headlines) -> Table:
    lines = []
    for group, figures in headlines.items():
        for figure in figures:
            values = [number(figure.values[side]) for side in ("ours", "stock")]
            heading = group if figure is figures[0] else ""
            lines.append(Line([heading, figure.title, *values, ratio(figure.gain("stock"))], [figure.row]))
    return Table(["Use", "Work", PLUGIN, STOCK, "Times as fast"], lines, text_columns=(0, 1))
