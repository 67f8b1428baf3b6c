"""Where the home is, what is running, and what is queued or dropped."""

import os
from dataclasses import asdict
from typing import Any

from lusser.errors import LusserError
from lusser.telemetry.spool import Spool
from lusser.util.home import find_home
from lusser_collector.client import connect


def read_status() -> dict[str, Any]:
    """Does not create the home.

    A part that cannot be read is None, with the cause in `problems`.
    """
    home = find_home()
    status: dict[str, Any] = {
        "home": str(home),
        "home_exists": home.is_dir(),
        **asdict(Spool(home).status()),  # first, because opening the history empties the spool
        **dict.fromkeys(("collector", "history", "archive", "ledger", "free_bytes")),
        "forwarding": [],
        "problems": [],
    }
    if home.is_dir() or os.environ.get("LUSSER_URL"):
        try:
            with connect() as connection:
                status |= connection.status()
        except LusserError as error:
            status["problems"].append(str(error))
    return status
