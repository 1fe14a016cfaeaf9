"""What a user may ask of `compare`. This imports nothing slow, so that --help is quick."""

from dataclasses import dataclass
from pathlib import Path

# This keeps the whole command to a few minutes, even with a transformer on the CPU.
DEFAULT_CPU_SECONDS = 30


@dataclass(frozen=True)
class Options:
    pipeline: str | None
    texts: Path | None
    code: Path | None
    field: str | None
    max_words: int
    cpu_seconds: int
    batch_size: int | None
    precision: str
    with_training: bool
    format: str | None = None
    encoding: str = "utf-8"
