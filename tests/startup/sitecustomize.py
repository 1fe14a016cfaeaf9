"""Runs first in each process that a test or a timed command starts, and hides packages that import slowly.

spaCy loads every package's entry points, and those of the transformer packages take seconds. Tests that need
them leave this folder off PYTHONPATH. The packages that HIDDEN_PACKAGES names seem not to be installed.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.metadata import Distribution, EntryPoints

listed = Distribution.entry_points.fget
Distribution.entry_points = property(
    lambda package: EntryPoints(each for each in listed(package) if "transformers" not in each.module)
)

HIDDEN = os.environ.get("HIDDEN_PACKAGES", "").split()


class HidingFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in HIDDEN else super().find_spec(name, path, target)


sys.meta_path[sys.meta_path.index(PathFinder)] = HidingFinder
