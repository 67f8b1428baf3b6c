"""What must outlive a process: approvals, idempotency claims and paused runs."""

from lusser.ledger.connections import LedgerError
from lusser.ledger.database import Database
from lusser.ledger.locations import Location, open_ledger

__all__ = ["Database", "LedgerError", "Location", "open_ledger"]
