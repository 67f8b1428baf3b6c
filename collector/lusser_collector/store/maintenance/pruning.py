"""What a pruning did, and the rewrite that it owes."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from lusser_collector.store.maintenance.limits import DAY
from lusser_collector.store.maintenance.maintenance import Maintenance

_WORTH_A_REWRITE = 0.1  # deleted spans, for each that is left


@dataclass
class Tally:
    removed_runs: int = 0  # from the database or the archive
    archived_runs: int = 0
    held_runs: int = 0  # due, but a forward target or an approver has yet to get them
    ledger_forgotten: int = 0
    ledger_kept: int = 0
    unmatched: list[str] = field(default_factory=list)  # named runs and users that had nothing
    bytes_before: int = 0  # of the database and the archive
    bytes_after: int = 0


class Debt:
    """A file that says that the database's bytes hold deleted rows. It outlives a crash."""

    def __init__(self, maintenance: Maintenance) -> None:
        self._maintenance = maintenance
        self._path = maintenance.home / "rewrite.due"

    def incur(self) -> None:
        """Before the deletion. The file's time stays that of the first."""
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)

    def pay(self) -> None:
        if self._path.exists():
            self._maintenance.rewrite()
            self._path.unlink()

    def pay_if_pressing(self) -> None:
        """A rewrite reads the whole file, which a few deleted rows are worth only once a day."""
        if not self._path.exists():
            return
        with self._maintenance.cursor() as cursor:
            [(written, left)] = cursor.execute("""
                select estimated_size, (select count(*) from store.spans) from duckdb_tables()
                where schema_name = 'store' and table_name = 'spans'
            """).fetchall()
        is_old = time.time() - self._path.stat().st_mtime > DAY
        if is_old or written - left > _WORTH_A_REWRITE * left:
            self.pay()
