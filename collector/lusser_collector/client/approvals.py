"""A collector's approvals, with the methods of `lusser.Approvals`."""

from __future__ import annotations

import builtins
from dataclasses import asdict
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from lusser import Approval, Approvals, Principal
from lusser.policy import as_principal
from lusser_collector.client import Connection
from lusser_collector.client.remote import Client

Who = Principal | str | None


class RemoteApprovals:
    """The collector signs each decision with the token's name and roles.

    So `by` counts only for the home's owner.
    """

    def __init__(self, client: Client) -> None:
        self._client = client

    def list(self, *, all: bool = False, run_id: str | None = None) -> builtins.list[Approval]:
        query = urlencode({"all": all} | ({} if run_id is None else {"run_id": run_id}))
        return [_decode_approval(found) for found in self._client.ask(f"/api/approvals?{query}")]

    def answered(self) -> builtins.list[Approval]:
        return [_decode_approval(it) for it in self._client.ask("/api/approvals?answered=true")]

    def get(self, id: str) -> Approval:
        return _decode_approval(self._client.ask(f"/api/approvals/{quote(id, safe='')}"))

    def approve(self, id: str, *, by: Who = None, reason: str | None = None) -> Approval:
        return self._answer(id, "approve", by, reason=reason)

    def reject(self, id: str, *, by: Who = None, reason: str | None = None) -> Approval:
        return self._answer(id, "reject", by, reason=reason)

    def settle(
        self,
        id: str,
        *,
        happened: bool,
        by: Who = None,
        result: Any = None,
        reason: str | None = None,
    ) -> Approval:
        return self._answer(id, "settle", by, happened=happened, result=result, reason=reason)

    def _answer(self, id: str, action: str, by: Who, **fields: Any) -> Approval:
        if who := as_principal(by):
            fields |= {"by": who.id, "roles": sorted(who.roles)}
        return _decode_approval(
            self._client.ask(f"/api/approvals/{quote(id, safe='')}/{action}", fields)
        )


def approvals_of(connection: Connection) -> Approvals | RemoteApprovals:
    """The collector's ledger, or with no collector the one that the settings name."""
    return RemoteApprovals(connection) if isinstance(connection, Client) else Approvals()


def encode_approval(approval: Approval) -> dict[str, Any]:
    who = approval.principal
    return asdict(approval) | {"principal": who and {"id": who.id, "roles": sorted(who.roles)}}


def _decode_approval(sent: dict[str, Any]) -> Approval:
    fields = {name: sent.get(name) for name in Approval.__dataclass_fields__}
    times = {
        name: datetime.fromisoformat(text)
        for name, text in fields.items()
        if name.endswith("_at") and text
    }
    who = sent["principal"]
    read: dict[str, Any] = fields | times | {"principal": who and Principal(**who)}
    return Approval(**read)
