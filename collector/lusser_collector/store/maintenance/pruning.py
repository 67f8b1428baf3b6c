"""The counts that `lusser prune` and `lusser archive` report."""

from dataclasses import dataclass, field


@dataclass
class PruneResult:
    removed_runs: int = 0  # from the database or the archive
    archived_runs: int = 0
    held_runs: int = 0  # due, but a forward target or an approver has yet to get them
    ledger_forgotten: int = 0
    ledger_kept: int = 0
    unmatched: list[str] = field(default_factory=list)  # named runs and users that had nothing
    bytes_before: int = 0  # of the database and the archive
    bytes_after: int = 0
