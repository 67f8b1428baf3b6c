"""What must outlive a process: approvals, idempotency claims and paused runs."""

from lusser.ledger.database import Database, LedgerError, Location, open_ledger

__all__ = ["Database", "LedgerError", "Location", "open_ledger"]
