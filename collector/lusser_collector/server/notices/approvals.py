"""Notices of the calls that wait for a person, and of what became of them."""

import time
from collections.abc import Iterator
from typing import Literal

from lusser import Approval, ApprovalError, Approvals, redaction
from lusser.settings import records_content
from lusser_collector.common.records import Json
from lusser_collector.server.notices.notice import Kind, Notice, page, quoted, redacted

_KINDS: dict[str, Kind] = {"pending": "approval", "unknown": "unknown_outcome"}
_MOST_REMEMBERED = 2000  # decisions; `answered` gives far fewer
_OLDEST_NEWS = 86400  # seconds
_ENDINGS = {
    "expired": "The request expired, and nothing ran",
    "withdrawn": "The request was withdrawn, and nothing ran",
    "done": "It had its effect",
    "failed": "It had no effect",
    "running": "It is running again",
}


def check(ledger: Approvals, memory: Json) -> Iterator[Notice]:
    since = max(memory.setdefault("since", time.time()), time.time() - _OLDEST_NEWS)
    announced: dict[str, Kind] = memory.setdefault("open", {})
    decided: list[str] = memory.setdefault("decided", [])
    del decided[:-_MOST_REMEMBERED]
    waiting = {request.id: request for request in ledger.list()}
    for id, kind in [*announced.items()]:
        if id not in waiting or _KINDS[waiting[id].state] != kind:
            notice = _resolved(ledger, id, kind)
            del announced[id]
            if kind == "approval":
                decided.append(id)
            yield notice
    # A request may be made and decided between two checks, or while the collector is down.
    known = {*announced, *decided}
    for request in reversed(ledger.answered()):
        is_new = request.decided_at and request.decided_at.timestamp() >= since
        if is_new and request.id not in known:
            decided.append(request.id)
            waiting.pop(request.id, None)  # It may have been decided since it was listed.
            yield _notice(request, "approval", "resolved", _decision(request))
    for id, request in waiting.items():
        if id not in announced:
            announced[id] = _KINDS[request.state]
            yield _notice(request, announced[id], "firing", _question(request))


def _resolved(ledger: Approvals, id: str, kind: Kind) -> Notice:
    try:
        request = ledger.get(id)
    except ApprovalError:
        text = f"Request {quoted(id)} is no longer in the ledger."
        return Notice(kind, "resolved", id, text, page("approvals"), {"approval": {"id": id}})
    text = _decision(request) if kind == "approval" else _settlement(request)
    return _notice(request, kind, "resolved", text)


def _question(request: Approval) -> str:
    title = "Approval needed" if request.state == "pending" else "Outcome unknown"
    lines = [f"{title}: {_call(request)}"]
    if request.state == "unknown":
        lines.append("It started, and may have had its effect. Find out, and settle it.")
    if request.role:
        lines.append(f"It needs the role {quoted(request.role)}.")
    return "\n".join(lines)


def _decision(request: Approval) -> str:
    if request.approved is None:
        return f"{_ENDINGS.get(request.state, 'The request is closed')}: {_call(request)}"
    by = f" by {quoted(request.decided_by)}" if request.decided_by else ""
    why = f"\nThe reason: {quoted(request.reason)}" if request.reason else ""
    return f"{'Approved' if request.approved else 'Rejected'}{by}: {_call(request)}{why}"


def _settlement(request: Approval) -> str:
    title = f"Settled by {quoted(request.settled_by)}" if request.settled_by else "Outcome known"
    return f"{title}: {_call(request)}\n{_ENDINGS.get(request.state, 'It is closed')}."


def _call(request: Approval) -> str:
    arguments = f" {quoted(request.arguments)}" if records_content() else ""
    return f"{quoted(request.tool)}{arguments}, from {quoted(request.agent)}."


def _notice(
    request: Approval, kind: Kind, status: Literal["firing", "resolved"], text: str
) -> Notice:
    names = {
        name: getattr(request, name)
        for name in ("agent", "tool", "run_id", "conversation", "role", "decided_by", "settled_by")
    }
    names["principal"] = request.principal and redaction.current().user(request.principal.id)
    about = {
        **{name: getattr(request, name) for name in ("id", "state", "approved", "expires_at")},
        **{name: it and redaction.current().identifier(it) for name, it in names.items()},
        "arguments": redacted(request.arguments) if records_content() else None,
        "reason": redacted(request.reason),
    }
    link = page("approvals", id=request.id)
    return Notice(kind, status, request.id, text, link, {"approval": about})
