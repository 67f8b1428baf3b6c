"""Lists the calls that wait for a person, and records that person's decisions."""

from __future__ import annotations

import builtins
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from lusser.errors import UsageError
from lusser.ledger import Database, Location, open_ledger, requests
from lusser.ledger.entries import Entry, State
from lusser.policy import Principal, as_principal
from lusser.runtime.callbacks import notify
from lusser.runtime.drivers import BLOCKING, Driver, run_blocking
from lusser.util.values import to_json

_LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_MOST_ANSWERED = 200


@dataclass(frozen=True)
class Decision:
    """An approver's answer, with who gave it and why.

    An `approver`, sync or async, returns this, True, False or None. None leaves the call waiting,
    and the approver is asked again at each repeat. Any other answer refuses the call. A tool with
    an `approver_role` needs a `Decision` whose `by` has that role.
    """

    approved: bool
    by: Principal | str | None = None
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call in the ledger: what was asked, who decided, and what came of it.

    `state` is one of these:

    - `pending`: The call waits for a person.
    - `approved`: The call waits to be resumed.
    - `rejected`, `expired`, `withdrawn`: The call never ran.
    - `running`, `done`: The tool has started, or has returned.
    - `failed`: The tool failed. If it is irreversible or has a key, it had no effect.
    - `unknown`: The call may have had its effect.

    `finish` or a hard stop withdraws a run's unused approvals. A call that still waits then becomes
    a failed step, which flags the run. While a request waits, `note` says what lowered its
    confidence from evidence.
    """

    id: str
    state: State
    run_id: str
    step: int
    agent: str
    tool: str
    arguments: dict[str, Any]
    """Exactly what will run, with secrets masked."""
    principal: Principal | None
    call_id: str | None
    confidence: float | None
    earlier_flags: list[dict[str, Any]]
    """The run's flagged steps before this one, as in `Run.summary`."""
    role: str | None
    """The role that a person needs to approve or settle this call."""
    requested_at: datetime
    expires_at: datetime | None
    """None if the call needed no approval."""
    approved: bool | None
    decided_by: str | None
    decided_at: datetime | None
    reason: str | None
    finished_at: datetime | None
    settled_by: str | None
    note: str | None
    conversation: str | None = None
    """The run's conversation: for a guard, its framework's thread."""

    @classmethod
    def _of(cls, entry: Entry) -> Approval:
        roles = json.loads(entry.roles)
        fields = {name: getattr(entry, name, None) for name in cls.__dataclass_fields__}
        for name, seconds in fields.items():
            if name.endswith("_at") and seconds is not None:
                fields[name] = datetime.fromtimestamp(min(seconds, _LAST_MOMENT), UTC)
        converted: dict[str, Any] = fields | {
            "arguments": json.loads(entry.shown),
            "principal": Principal(entry.principal, roles) if entry.principal else None,
            "earlier_flags": json.loads(entry.earlier_flags),
            "approved": None if entry.approved is None else bool(entry.approved),
        }
        return cls(**converted)


class Approvals:
    """The requests in a ledger: at a path or URL, else at `LUSSER_LEDGER`, else in the home.

    Lusser does not verify `by`. The caller must authenticate the person who decides.

    A decision that cannot be made raises `ApprovalError`. Every method blocks, and raises
    `LedgerError` within 10 s if the ledger does not answer. A decision may be recorded all the
    same. The executor's `on_request` hears of each new request. `on_decision` hears of each
    decision made through this object, and of those that `poll` finds.
    """

    def __init__(
        self,
        ledger: Location = None,
        *,
        home: Location = None,
        on_decision: Callable[[Approval], Any] | None = None,
    ) -> None:
        self._location = open_ledger(ledger) if ledger else None
        self._home = home
        self._on_decision = on_decision

    def list(self, *, all: bool = False, run_id: str | None = None) -> builtins.list[Approval]:
        """The `pending` and `unknown` requests, oldest first. With `all`, every request."""
        return [*map(Approval._of, requests.find(self._ledger(), everything=all, run_id=run_id))]

    def answered(self) -> builtins.list[Approval]:
        """The last 200 requests to be decided or settled, the latest first."""
        return [*map(Approval._of, requests.answered(self._ledger(), _MOST_ANSWERED))]

    def get(self, id: str) -> Approval:
        return Approval._of(requests.get(self._ledger(), id))

    def approve(self, id: str, *, by: Principal | str, reason: str | None = None) -> Approval:
        return self._decide(id, True, by, reason)

    def reject(self, id: str, *, by: Principal | str, reason: str | None = None) -> Approval:
        """Reject a request. The model is told the reason."""
        return self._decide(id, False, by, reason)

    def settle(
        self,
        id: str,
        *,
        happened: bool,
        by: Principal | str,
        result: Any = None,
        reason: str | None = None,
    ) -> Approval:
        """Resolve an unknown outcome. If it happened, repeats get `result`; if not, it may run."""
        if not isinstance(happened, bool):
            raise UsageError(f"happened is {happened!r:.40}. Give True or False.")
        entry = requests.settle(self._ledger(), id, happened, to_json(result), _named(by), reason)
        return Approval._of(entry)

    def poll(self) -> builtins.list[Approval]:
        """Decisions made elsewhere, such as on the command line, each given to one caller once.

        Calls `on_decision` for each.

        A decision is not handed out again after a crash, so at start-up look for the state
        `approved` in `list(all=True)`.
        """
        return run_blocking(self._hand_out(BLOCKING, None))

    def _decide(self, id: str, approved: bool, by: Principal | str, reason: str | None) -> Approval:
        entry = requests.decide(self._ledger(), id, approved, _named(by), reason)
        run_blocking(self._announce(BLOCKING, id))
        return Approval._of(entry)

    async def _announce(self, driver: Driver, id: str) -> None:
        if self._on_decision:
            await self._hand_out(driver, id)

    async def _hand_out(self, driver: Driver, id: str | None) -> builtins.list[Approval]:
        ledger = self._ledger()
        taken = await driver.query(ledger, requests.take_unannounced, ledger, id)
        decided = [*map(Approval._of, taken)]
        for approval in decided:
            await notify(driver, self._on_decision, approval)
        return decided

    def _ledger(self) -> Database:
        return open_ledger(self._location, self._home)


def _named(by: Principal | str) -> Principal:
    if who := as_principal(by):
        return who
    raise UsageError("A decision needs a name. Say who makes it, with `by`.")
