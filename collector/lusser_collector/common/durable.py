"""The home's small files: written atomically, even across a power cut, and versioned."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lusser_collector.errors import Unavailable

ADDRESS_FILE = "collector.json"  # client/address.py writes it, and no backup may hold it

# Windows refuses to replace or delete a file while a reader or a virus scanner has it open.
_PAUSES = (0.01, 0.05, 0.1, 0.3, 0.5, 1.0, 2.0) if sys.platform == "win32" else ()

_T = TypeVar("_T")


def read_saved(path: Path, format: int, read: Callable[[Any], _T], remedy: str) -> _T | None:
    """Pass a JSON file's content to `read`, or return None if it is missing.

    `remedy` tells the user what to do about a damaged file.
    """
    try:
        saved = json.loads(_when_free(path.read_bytes))
        if saved["format"] > format:
            raise Unavailable(f"The home's {path.name} is from a newer Lusser. Upgrade Lusser.")
        return read(saved)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Unavailable(f"The home's {path.name} is damaged. {remedy}") from None


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        _when_free(lambda: Path(draft).replace(path))
    finally:
        Path(draft).unlink(missing_ok=True)


def put_in_place(draft: Path, path: Path) -> None:
    flush(draft)
    _when_free(lambda: draft.replace(path))
    flush(path.parent)


def remove(path: Path) -> None:
    """Delete a file that another process may be reading."""
    _when_free(lambda: path.unlink(missing_ok=True))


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


def _when_free(action: Callable[[], _T]) -> _T:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()
