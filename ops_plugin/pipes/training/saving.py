"""Makes `spacy train` replace each saved model at one stroke, so that Ctrl-C cannot leave half of one.

spaCy rewrites `model-last` in place, and deletes `model-best` before it copies the new one.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import spacy.training.loop
from spacy.language import Language

from ...patching import WHILE_ACTIVE

BeforeToDisk = Callable[[Language], Language]


def _scratch_beside(folder: Path) -> TemporaryDirectory[str]:
    """Renaming is atomic only within one file system."""
    return TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent)


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the folder's place if the block ends well."""
    with _scratch_beside(folder) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)


def _copy_if_missing(source: str, target: str) -> None:
    if not os.path.exists(target):
        shutil.copy2(source, target)


class _Checkpoint(NamedTuple):
    """Stands in for the pipeline that the loop is about to save."""

    nlp: Language

    def to_disk(self, folder: Path) -> None:
        with _replacing(folder) as new:
            self.nlp.to_disk(new)
            # Writing in place would keep the files that a logger has added.
            if folder.exists():
                shutil.copytree(folder, new, copy_function=_copy_if_missing, dirs_exist_ok=True)


class _LoopShutil:
    """Stands in for `shutil` in the loop's module."""

    @staticmethod
    def rmtree(folder: str | Path) -> None:
        # The loop gives a string when it clears out an earlier run. It gives a path just before it copies a
        # new best model there, and the old one has to stay until that is whole.
        if isinstance(folder, str):
            with _scratch_beside(Path(folder)) as scratch:
                # spaCy refuses to delete through a link, and so does this.
                is_link = os.path.islink(folder)
                shutil.rmtree(folder if is_link else Path(folder).rename(Path(scratch, "old")))

    @staticmethod
    def copytree(source: Path, folder: Path) -> None:
        with _replacing(folder) as new:
            shutil.copytree(source, new)


def _giving_checkpoints(
    stock: Callable[[BeforeToDisk | None], BeforeToDisk],
) -> Callable[[BeforeToDisk | None], Callable[[Language], _Checkpoint]]:
    def create_callback(callback: BeforeToDisk | None) -> Callable[[Language], _Checkpoint]:
        before_to_disk = stock(callback)
        return lambda nlp: _Checkpoint(before_to_disk(nlp))

    return create_callback


def rebind() -> None:
    WHILE_ACTIVE.wrap(spacy.training.loop, "create_before_to_disk_callback", _giving_checkpoints)
    WHILE_ACTIVE.replace(spacy.training.loop, "shutil", _LoopShutil)
