"""The layer that joins the span finder's vectors."""

from ...fusion.steps.routing import ListToArray


class Flattener(ListToArray):
    """spaCy's flattener does what thinc's `list2array` does."""
