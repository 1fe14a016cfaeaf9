"""Keeps compiled kernels on disk between runs."""

import atexit
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("CUDA_OPS_CACHE_DIR") or Path(base, "thinc-cuda-ops"))


def is_writable() -> bool:
    try:
        _write(folder() / f"probe-{os.getpid()}", b"").unlink()
    except OSError:
        return False
    return True


def find_room_for_cupy() -> None:
    """CuPy fails to import, and thinc with it, if it cannot make its own cache in the home folder."""
    wanted = Path(os.path.expanduser("~/.cupy/kernel_cache"))
    nearest = next(path for path in (wanted, *wanted.parents) if os.path.exists(path))
    if "CUPY_CACHE_DIR" not in os.environ and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["CUPY_CACHE_DIR"] = str(folder() / "cupy" if is_writable() else _temporary_folder())


def cached_file(key: str, build: Callable[[], bytes]) -> Path:
    """A file that starts with what `build` returns, which is called only if no sound copy is on disk."""
    name = hashlib.sha256(key.encode()).hexdigest()[:40]
    path = folder() / name
    if _is_sound(path):
        return path
    content = build()
    try:
        return _write(path, content)
    except OSError as error:
        return _write(_scratch_folder(path.parent, error.strerror) / name, content)


def cached_bytes(key: str, build: Callable[[], bytes]) -> bytes:
    return cached_file(key, build).read_bytes()[:-_CHECKSUM_BYTES]


def _is_sound(path: Path) -> bool:
    try:
        stored = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(stored[:-_CHECKSUM_BYTES]).digest() == stored[-_CHECKSUM_BYTES:]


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


@cache
def _scratch_folder(wanted: Path, reason: str | None) -> Path:
    warnings.warn(
        f"Cannot write compiled kernels to {wanted} ({reason}), so every process compiles them again. "
        "Set CUDA_OPS_CACHE_DIR to a writable folder.",
        stacklevel=2,
    )
    return _temporary_folder()


def _temporary_folder() -> Path:
    scratch = tempfile.mkdtemp(prefix="thinc-cuda-ops-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return Path(scratch)
