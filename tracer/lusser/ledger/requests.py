"""What is asked of people, and their answers: approvals, and unknown outcomes.

A pending request is withdrawn when its approver gives no usable answer, or when its call goes on
without it, as with edited arguments. A pending or approved request is withdrawn when it can never
be used: its run has ended, or another call has had the effect of its key.
"""

from lusser.errors import LusserError
from lusser.ledger import entries
from lusser.ledger.database import Database
from lusser.ledger.entries import CLAIMED, IS_UNFINISHED, UNUSED, Entry
from lusser.policy import Principal
from lusser.util import clock


class ApprovalError(LusserError):
    """A decision cannot be recorded: there is no such request, it is closed, or it is not yours."""


class AlreadyClosed(ApprovalError):
    pass


def request(database: Database, wanted: Entry, same_step: bool) -> Entry:
    """The run's standing request for this call, or else `wanted`, newly entered."""
    with database.transaction(wanted.run_id):
        earlier = entries.latest(database, wanted.run_id, wanted.digest)
        if earlier and _stands(earlier, same_step):
            return earlier
        entries.add(database, wanted, earlier)
        return wanted


def _stands(earlier: Entry, same_step: bool) -> bool:
    if earlier.state in CLAIMED:
        return same_step or earlier.key is not None
    # A rejection is final, so that a model cannot keep asking for the same call.
    return earlier.state in (*UNUSED, "rejected") or (same_step and earlier.state == "expired")


def get(database: Database, id: str) -> Entry:
    if database.exists():
        with database.transaction():
            if entry := entries.by_id(database, id):
                return entry
            if entries.select(database, "run_id = ?", id):
                raise ApprovalError(
                    f"{id!r:.60} is a run's id. Give a request's: see `lusser approvals --all`."
                )
    raise ApprovalError(
        f"The ledger at {database.name} has no request {id!r:.60}. "
        "Give a whole id from `lusser approvals`."
    )


def find(database: Database, *, everything: bool, run_id: str | None = None) -> list[Entry]:
    """Every entry, or those that wait for a person."""
    if not database.exists():
        return []
    where = "1 = 1" if everything else IS_UNFINISHED
    with database.transaction():
        if run_id is None:
            found = entries.select(database, where)
        else:
            found = entries.select(database, f"run_id = ? and {where}", run_id)
    return [entry for entry in found if everything or entry.state in ("pending", "unknown")]


def answered(database: Database, limit: int) -> list[Entry]:
    """The entries that were decided or settled last, the latest first."""
    if not database.exists():
        return []
    latest = """id in (
        select id from lusser_entries where decided_at is not null or settled_by is not null
        order by case when settled_by is null then decided_at else finished_at end desc limit ?)"""
    with database.transaction():
        found = entries.select(database, latest, limit)
    return sorted(
        found, key=lambda it: -((it.finished_at if it.settled_by else it.decided_at) or 0)
    )


def decide(
    database: Database, id: str, approved: bool, by: Principal | None, reason: str | None
) -> Entry:
    entry = get(database, id)
    if entry.state == "pending":
        if approved and by and same_name(by.id, entry.principal):
            raise ApprovalError(f"{by.id} asked for this call, so someone else must approve it.")
        if approved:
            _require_role(entry, by)
        answer = {"approved": approved, "decided_by": by and by.id, "reason": reason}
        state = "approved" if approved else "rejected"
        with database.transaction(id):
            moved = entries.move(
                database, id, ("pending",), state=state, decided_at=clock.now(), **answer
            )
            decided = entries.select_lazily(database, "id = ?", id)
        if moved.count:
            return next(decided)
    raise AlreadyClosed(
        f"Request {id} is {get(database, id).state}, so it cannot be decided. "
        "See `lusser approvals --all`."
    )


def withdraw(database: Database, id: str, note: str) -> None:
    with database.transaction(id):
        entries.move(database, id, ("pending",), state="withdrawn", note=note)


def supersede(database: Database, wanted: Entry, done: Entry) -> None:
    """Another call has had the effect, so this one's request can never be used."""
    with database.transaction(wanted.run_id):
        unused = entries.latest(database, wanted.run_id, wanted.digest)
        if unused and unused.state in UNUSED:
            note = f"Call {done.id} had this effect first."
            entries.move(database, unused.id, UNUSED, state="withdrawn", note=note)


def settle(
    database: Database, id: str, happened: bool, result: str, by: Principal, note: str | None
) -> Entry:
    entry = get(database, id)
    if entry.state == "unknown":
        _require_role(entry, by)
        if entry.alive_until and not happened:
            raise ApprovalError(
                f"The tool of call {id} is still running, so its effect may yet happen. "
                "Wait for it, or stop its process."
            )
        state, kept = ("done", result) if happened else ("failed", None)
        verdict = {"result": kept, "settled_by": by.id, "note": note, "finished_at": clock.now()}
        with database.transaction(id):
            if entries.move(database, id, ("running", "unknown"), state=state, **verdict).count:
                return entries.select(database, "id = ?", id)[0]
    raise ApprovalError(
        f"Call {id} is {get(database, id).state}, and only an unknown outcome can be settled. "
        "See `lusser approvals`."
    )


def take_unannounced(database: Database, id: str | None = None) -> list[Entry]:
    """Decisions that no application has been told of. Each is handed out once."""
    if not database.exists():
        return []
    where, parameters = ("", ()) if id is None else (" and id = ?", (id,))
    with database.transaction("announcements"):
        where = f"announced = 0 and decided_at is not null{where}"
        taken = entries.select(database, where, *parameters)
        for taken_id in sorted(entry.id for entry in taken):  # in one order, against deadlock
            database.execute("update lusser_entries set announced = 1 where id = ?", taken_id)
    return taken


def _require_role(entry: Entry, by: Principal | None) -> None:
    if entry.role and not (by and entry.role in by.roles):
        raise ApprovalError(
            f"Only someone with the role {entry.role!r} can answer for {entry.tool}. "
            "Say who decides, and give their role."
        )


def same_name(one: str, other: str | None) -> bool:
    return other is not None and one.strip().casefold() == other.strip().casefold()
