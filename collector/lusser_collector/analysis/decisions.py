"""Joins the ledger's requests to the stored runs, to say who decided a call, when and why."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from lusser import Approval, Approvals, redaction
from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.selection import Row
from lusser_collector.client.approvals import RemoteApprovals


def call_spans(history: Selector, run_id: str) -> pa.Table:
    """step, span_ids, approval_ids, first_error: from all the spans of each step and model call."""
    from lusser_collector.analysis.timeline import read_call_spans  # loads every dialect

    with history._select() as everything:
        return read_call_spans(everything.connection, run_id)


def run_of_request(history: Selector, run_id: str, request_id: str) -> str | None:
    """The stored run of a request. Only a whole id counts: the start of one names another run.

    The ledger has a run's exact id, and the store has it redacted. If the agent redacted it with
    another home's key, only the request's own id connects the two.
    """
    ids = [run_id, redaction.current().identifier(run_id)]
    with history._select() as everything:
        found = everything.rows(
            "select run_id from runs where run_id in ($exact, $redacted)",
            exact=ids[0],
            redacted=ids[1],
        ) or everything.rows(
            """select run_id from steps where approval_id = $id and contains(run_id, '#')
            order by started_at limit 1""",
            id=request_id,
        )
    return str(found[0]["run_id"]) if found else None


def decisions(history: Selector, approvals: Approvals | RemoteApprovals, run_id: str) -> list[Row]:
    """step, tool, request, answer, by, at, reason, first_error: each answer on a run's calls."""
    requests = approvals.list(all=True, run_id=run_id)
    may_be_redacted = not requests and "#" in run_id
    if not may_be_redacted and not any(map(_is_answered, requests)):
        return []
    calls = [call for call in call_spans(history, run_id).to_pylist() if call["step"]]
    if may_be_redacted:
        requests = _by_any_id(approvals, [id for call in calls for id in call["approval_ids"]])
    rows = []
    for request in requests:
        call: Row = next((call for call in calls if request.id in call["approval_ids"]), {})
        about = {"step": call.get("step", request.step), "tool": request.tool}
        for answer in answers(request):
            is_settlement = answer["answer"] in ("happened", "did not happen")
            error = call.get("first_error") if is_settlement else None
            rows.append(about | answer | {"first_error": error})
    return rows


def answers(request: Approval) -> Iterator[Row]:
    """request, answer, by, at, reason. A call may be approved, and later settled."""
    if request.approved is not None:
        yield {
            "request": request.id,
            "answer": "approved" if request.approved else "rejected",
            "by": request.decided_by,
            "at": request.decided_at,
            "reason": request.reason,
        }
    if request.settled_by:
        yield {
            "request": request.id,
            "answer": "happened" if request.state == "done" else "did not happen",
            "by": request.settled_by,
            "at": request.finished_at,
            "reason": request.note,
        }


def in_words(answer: Row) -> str:
    """Such as "Approved by maria", or "Settled by maria: it happened"."""
    who = answer["by"] or "the application"
    if answer["answer"] in ("approved", "rejected"):
        return f"{answer['answer'].title()} by {who}"
    return f"Settled by {who}: it {answer['answer']}"


def _is_answered(request: Approval) -> bool:
    return any(answers(request))


def _by_any_id(approvals: Approvals | RemoteApprovals, ids: Sequence[str]) -> list[Approval]:
    """All the requests of the run that made the first of these."""
    return approvals.list(all=True, run_id=approvals.get(ids[0]).run_id) if ids else []
