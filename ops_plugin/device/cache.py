"""Keeps compiled kernels on disk between runs. The folder may be deleted, or fill up, at any moment."""

import atexit
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

Loaded = TypeVar("Loaded")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """None if no variable names one and the user has no home folder."""
    if chosen := os.environ.get("CUDA_OPS_CACHE_DIR"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return None if base.startswith("~") else Path(base, "thinc-cuda-ops")


def is_writable() -> bool:
    if (place := folder()) is None:
        return False
    try:
        _write(place / f"probe-{os.getpid()}", b"").unlink(missing_ok=True)
    except OSError:
        return False
    return True


def find_room_for_cupy() -> None:
    """CuPy fails to import, and thinc with it, if it cannot make its own cache in the home folder.

    It then gets a cache in memory. A folder inside ours would not do, since CuPy fails once that is deleted.
    """
    wanted = Path(os.path.expanduser("~/.cupy/kernel_cache")).absolute()
    nearest = next((path for path in (wanted, *wanted.parents) if os.path.exists(path)), wanted)
    if "CUPY_CACHE_DIR" not in os.environ and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        # CuPy wants its folder to exist even if it keeps nothing there.
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=str(Path(__file__).parent))


def cached_bytes(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, which is called only if no sound copy is on disk. This needs no room anywhere."""
    return _fetch(key, build)[0]


def cached_file(key: str, build: Callable[[], bytes]) -> Path:
    """A file that starts with what `build` returns. It is a temporary one if the cache has no room."""
    content, path = _fetch(key, build)
    return path or _temporary_file(content)


def load_cached(key: str, build: Callable[[], bytes], load: Callable[[str], Loaded]) -> Loaded:
    """Gives `load` the path of `cached_file`, and then that of a temporary copy if the file has gone."""
    path = cached_file(key, build)
    with suppress(OSError):
        return load(str(path))
    return load(str(_temporary_file(cached_bytes(key, build))))


def _fetch(key: str, build: Callable[[], bytes]) -> tuple[bytes, Path | None]:
    """The content, and where the cache has it if it does."""
    if (place := folder()) is None:
        _warn_once("there is no home folder")
        return build(), None
    path = place / hashlib.sha256(key.encode()).hexdigest()[:40]
    if (content := _read(path)) is not None:
        return content, path
    content = build()
    try:
        # A cache that is deleted during the first attempt is made again by the second.
        with suppress(FileNotFoundError):
            return content, _write(path, content)
        return content, _write(path, content)
    except OSError as error:
        _warn_once(f"{place}: {error.strerror}")
        return content, None


def _read(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def _write(path: Path, content: bytes) -> Path:
    # Renaming is atomic, so processes that start together never read half a file.
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content + hashlib.sha256(content).digest())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return path


@lru_cache(maxsize=16)
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"Cannot write compiled kernels to the cache ({cause}), so every process compiles them again. "
        "Set CUDA_OPS_CACHE_DIR to a writable folder.",
        stacklevel=2,
    )


def _temporary_file(content: bytes) -> Path:
    try:
        scratch = tempfile.mkdtemp(prefix="thinc-cuda-ops-")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        return _write(Path(scratch, "kernel"), content)
    except OSError as error:
        advice = "The emulator needs files: set CUDA_OPS_CACHE_DIR or TMPDIR to a folder with room"
        raise OSError(error.errno, f"{error.strerror}. {advice}") from error
