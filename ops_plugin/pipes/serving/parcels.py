"""Hands a worker's pickle to the parent in a file.

A pipe gives up its contents 64 KiB at a time, and the parent's thread that reads them must win Python's lock
for each piece. While the parent builds docs or runs the user's loop, all workers would wait on that pipe.
"""

import tempfile
from contextlib import suppress
from pathlib import Path

# The file that holds the data, or else the data.
Parcel = Path | bytes


def wrap(data: bytes, folder: Path) -> Parcel:
    """If the folder is full or gone, the data goes through the pipe after all."""
    try:
        handle, name = tempfile.mkstemp(dir=folder)
    except OSError:
        return data
    try:
        with open(handle, "wb") as file:
            file.write(data)
    except OSError:
        with suppress(OSError):
            Path(name).unlink()
        return data
    return Path(name)


def unwrap(parcel: Parcel) -> bytes:
    """Deletes the file, so the folder holds only the batches that are waiting."""
    if isinstance(parcel, bytes):
        return parcel
    data = parcel.read_bytes()
    parcel.unlink()
    return data
