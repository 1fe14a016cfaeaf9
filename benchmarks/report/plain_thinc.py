"""The tables of thinc models that run without spaCy."""

from ..results import Row
from ..thinc_models.tasks import TASKS
from ..thinc_models.verdicts import errors, found
from .figures import RIVALS, Figure, side_by_side
from .saved import Saved, subject
from .tables import PLUGIN, PYTORCH, Comparison, Line, Table, number, yes_or_no

MODEL_RIVALS = RIVALS | {"torch": PYTORCH}
ENCODER_RIVALS = RIVALS | {"torch": "`torch.compile`", "torch_tf32": "`torch.compile` with TF32"}


def _figure(row: Row, key: str, unit: str) -> Figure:
    names = MODEL_RIVALS | {"ours": PLUGIN}
    label = row["name"] + "".join(f", **{names[side]} failed**" for side in errors(row))
    return Figure(label, unit, {side: each[key] for side, each in row["sides"].items() if key in each}, row)


def speed(saved: Saved) -> Table:
    figures = [_figure(row, "ms", "ms a step") for row in saved.named("thinc_models", *TASKS)]
    return side_by_side(figures, MODEL_RIVALS)


def memory(saved: Saved) -> Table:
    figures = [_figure(row, "mib", "MiB") for row in saved.named("thinc_models", *TASKS)]
    return side_by_side(figures, MODEL_RIVALS)


def _learning_line(row: Row) -> Line:
    name = row["name"]
    sides = "ours", TASKS[name].reference
    rival = MODEL_RIVALS[sides[1]]
    losses, accuracies = ([found(row, side, key) for side in sides] for key in ("loss", "accuracy"))
    repeats = found(row, "ours", "repeats")
    cells = [name, rival, *map(number, losses + accuracies), "" if repeats is None else yes_or_no(repeats)]
    if None in accuracies:
        return Line(cells, [row])
    points = 100 * (accuracies[0] - accuracies[1])
    return Line(cells, [row], [Comparison(name, name, rival, "score", points)])


def learning(saved: Saved) -> Table:
    header = ["Model", "Reference", "Loss", "Reference's", "Accuracy", "Reference's", "Same bytes twice"]
    return Table(header, [_learning_line(row) for row in saved.named("thinc_models", *TASKS)], (0, 1))


def encoder(saved: Saved) -> Table:
    rows = sorted(saved.rows("pipelines", "encoder/"), key=subject)
    return side_by_side([Figure.of(row) for row in rows], ENCODER_RIVALS)
