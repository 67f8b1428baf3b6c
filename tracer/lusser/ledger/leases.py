"""A lease tells a tool that is still running from one whose process has died."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from lusser.ledger.connections import LedgerError
from lusser.ledger.database import Database

_lock = threading.Lock()
_held: dict[Database, set[tuple[str, str]]] = {}


def hold(database: Database, id: str, holder: str, seconds: float) -> Callable[[], None]:
    """Keep renewing a claim's lease, until the function that this gives is called."""
    with _lock:
        if database not in _held:  # One thread renews all the leases in a ledger.
            threading.Thread(
                target=_keep_renewing, args=[database, seconds], name="lusser", daemon=True
            ).start()
            _held[database] = set()
        (held := _held[database]).add((id, holder))
    return lambda: held.discard((id, holder))


def renew(database: Database, id: str, holder: str, seconds: float) -> None:
    database.execute(
        f"update lusser_entries set alive_until = {database.now} + ? "
        "where id = ? and holder = ? and alive_until is not null",
        *(seconds, id, holder),
    )


def _keep_renewing(database: Database, seconds: float) -> None:
    while True:
        time.sleep(seconds / 5)
        with _lock:
            if not (held := sorted(_held[database].copy())):  # in one order, against deadlock
                del _held[database]
                return
        with suppress(LedgerError), database.transaction(f"lease {held[0][1]}", durable=False):
            for id, holder in held:
                renew(database, id, holder, seconds)


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
