"""Files that are whole or absent, even after a power cut."""

import os
from contextlib import suppress
from pathlib import Path


def put_in_place(draft: Path, path: Path) -> None:
    flush(draft)
    draft.replace(path)
    flush(path.parent)


def flush(path: Path) -> None:
    if not path.is_dir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some shares cannot flush a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
