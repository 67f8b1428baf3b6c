"""Keyed hashes, which tell two values apart without letting either be guessed.

The key is `LUSSER_FINGERPRINT_KEY`, or else a file that never leaves the home folder. With no
variable and no writable home, each process has a key of its own.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from lusser.util.home import make_home

KEY_FILE = "fingerprint.key"
_KEY_BYTES = 32
_PROCESS_KEY = os.urandom(_KEY_BYTES)


def fingerprint(text: str, home: Path | None = None) -> str:
    """A short name for `text`, the same in every process that shares the home or the key."""
    return fingerprinter(home)(text)


def fingerprinter(home: Path | None = None) -> Callable[[str], str]:
    """`fingerprint` with the present key, which takes longer to look up than to use."""
    key = _key(os.environ.get("LUSSER_FINGERPRINT_KEY"), home or os.environ.get("LUSSER_HOME"))
    return partial(_digest, key)


def _digest(key: bytes, text: str) -> str:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=8)
    return "f" + digest.hexdigest()  # the letter keeps it from ever reading as a card number


@lru_cache(maxsize=64)
def _key(shared: str | None, home: Path | str | None) -> bytes:
    if shared:
        return hashlib.sha256(os.fsencode(shared)).digest()
    try:
        path = make_home(home) / KEY_FILE
        if not path.exists():
            _create(path)
        key = path.read_bytes()
    except (OSError, RuntimeError):  # RuntimeError: this user has no home directory
        return _PROCESS_KEY
    return key if len(key) == _KEY_BYTES else _PROCESS_KEY


def _create(path: Path) -> None:
    """A hard link is atomic and never replaces a file, so racing processes get the same key."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".key-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(os.urandom(_KEY_BYTES))
            file.flush()
            os.fsync(descriptor)
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        Path(draft).unlink()
