"""The folder that holds the spool, the ledger and the database."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def find_home(home: str | os.PathLike[str] | None = None) -> Path:
    """The given folder, else `LUSSER_HOME`, else `~/.lusser`. It may not exist yet."""
    return Path(home or os.environ.get("LUSSER_HOME") or "~/.lusser").expanduser().absolute()


def make_home(home: str | os.PathLike[str] | None = None) -> Path:
    """As `find_home`, and creates the folder, private to its owner."""
    path = find_home(home)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(OSError):
        # Only an empty folder is made private: other programs may be using one that has files.
        mode = path.stat().st_mode
        if mode & 0o077 and not mode & stat.S_ISVTX and not any(path.iterdir()):
            path.chmod(0o700)
    return path
