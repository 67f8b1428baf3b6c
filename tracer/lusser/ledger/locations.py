"""From a path or a URL to its ledger."""

import functools
import os
from pathlib import Path

from lusser.ledger.connections import LedgerError
from lusser.ledger.database import FILE_NAME, Database
from lusser.util import forks
from lusser.util.home import find_home

Location = str | os.PathLike[str] | None


def open_ledger(location: Location | Database = None, home: Location = None) -> Database:
    """The ledger at a path or URL, else at `LUSSER_LEDGER`, else in the home. Touches nothing."""
    if isinstance(location, Database):
        return location
    place = os.fspath(location or os.environ.get("LUSSER_LEDGER") or find_home(home) / FILE_NAME)
    if place.startswith(("postgresql://", "postgres://")):
        return _shared(place)
    place = place.removeprefix("sqlite:///")
    if "://" in place or place == ":memory:":
        raise LedgerError(
            f"A ledger cannot be kept in {place.partition('://')[0]!r}. "
            "Give the path of a SQLite file, or a postgresql:// URL."
        )
    return _shared(Path(place).expanduser().absolute())


def _shared(place: str | Path) -> Database:
    with forks.starting:  # It also keeps two threads from making a pool each for one ledger.
        return _open(place)


@functools.lru_cache(maxsize=8)
def _open(place: str | Path) -> Database:
    """Each database's module is imported on first use, which keeps `import lusser` quick."""
    if isinstance(place, Path):
        from lusser.ledger.sqlite import SQLite

        return SQLite(place)
    from lusser.ledger.postgresql import PostgreSQL

    return PostgreSQL(place)
