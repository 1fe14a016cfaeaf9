"""The tables of single components, the tokenizer and the rules."""

from .figures import Figure, growth, side_by_side
from .saved import Saved, subject
from .tables import Table


def on_new_text(saved: Saved) -> Table:
    """A row's name has the component's place in the pipeline, as in "component/4. parser"."""
    rows = saved.rows("pipelines", "component/")
    return side_by_side([Figure.of(row, subject(row).partition(". ")[2]) for row in rows])


def on_seen_text(saved: Saved) -> Table:
    rows = saved.rows("pipelines", "annotate/(?!whole).*, sentences|whole/.*seen words")
    return side_by_side([Figure.of(row) for row in rows])


def rules(saved: Saved) -> Table:
    rows = sorted(saved.rows("pipelines", "host/"), key=subject)
    return side_by_side([Figure.of(row) for row in rows], {"stock": "spaCy's own code"})


def rule_scaling(saved: Saved) -> Table:
    return growth(saved.rows("pipelines", "scale/rules"))
