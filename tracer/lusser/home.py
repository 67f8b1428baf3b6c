"""The folder that holds the spool, the ledger and the database."""

import os
from pathlib import Path


def find_home(home: str | os.PathLike[str] | None = None) -> Path:
    """The given folder, else `LUSSER_HOME`, else `~/.lusser`. It may not exist yet."""
    return Path(home or os.environ.get("LUSSER_HOME") or "~/.lusser").expanduser().absolute()


def make_home(home: str | os.PathLike[str] | None = None) -> Path:
    """As `find_home`, and creates the folder, private to its owner."""
    path = find_home(home)
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
