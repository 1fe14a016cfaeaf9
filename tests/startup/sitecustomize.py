"""Runs first in each process that a test starts, and hides the transformer packages from spaCy there.

spaCy loads every package's entry points, and theirs take seconds. Tests that need them leave this folder off
PYTHONPATH.
"""

from importlib.metadata import Distribution, EntryPoints

listed = Distribution.entry_points.fget
Distribution.entry_points = property(
    lambda package: EntryPoints(each for each in listed(package) if "transformers" not in each.module)
)
