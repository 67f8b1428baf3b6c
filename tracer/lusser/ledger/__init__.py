"""What must outlive a process: approvals, idempotency claims and paused runs.

The ledger covers the tools that are irreversible, have an idempotency key or need approval. It
needs SQLite 3.24 or later, or PostgreSQL encoded as UTF8 or SQL_ASCII. Approvals expire by each
machine's own clock. The tables are named `lusser_*`, and the first agent of a newer release to
connect migrates them.
"""

from lusser.ledger.connections import LedgerError
from lusser.ledger.database import Database
from lusser.ledger.locations import Location, open_ledger

__all__ = ["Database", "LedgerError", "Location", "open_ledger"]
