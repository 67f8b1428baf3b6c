"""Approvals over HTTP.

The reviewer's name comes from the token, because the ledger trusts any name.
"""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from lusser import Approval, Approvals, Principal
from lusser_collector.client.approvals import encode_approval
from lusser_collector.server.authentication import OWN
from lusser_collector.server.bodies import Body, parse_json
from lusser_collector.server.web import RequestContext, json_response


class _Decision(Body, kw_only=True):
    usage = "`reason`, `by` and `roles`"
    reason: str | None = None
    by: str | None = None
    roles: list[str] | None = None


class _Settlement(_Decision):
    usage = "`happened` as true or false, and optionally `result`, `reason`, `by` and `roles`"
    happened: bool
    result: Any = None


async def waiting(context: RequestContext) -> Response:
    asked = context.request.query_params
    everything, answered = (
        asked.get(it, "").lower() in ("1", "true") for it in ("all", "answered")
    )

    def find() -> Response:
        ledger, run_id = _ledger(context), asked.get("run_id")
        found = ledger.answered() if answered else ledger.list(all=everything, run_id=run_id)
        return json_response([encode_approval(approval) for approval in found])

    return await context.collector.readers.run(find)


async def one(context: RequestContext) -> Response:
    def find() -> Response:
        found = _ledger(context).get(context.request.path_params["id"])
        return json_response(encode_approval(found))

    return await context.collector.readers.run(find)


async def approve(context: RequestContext) -> Response:
    return await _decide(context, _ledger(context).approve)


async def reject(context: RequestContext) -> Response:
    return await _decide(context, _ledger(context).reject)


async def _decide(context: RequestContext, record: Callable[..., Approval]) -> Response:
    def answer(body: bytes) -> Response:
        given = _Decision.check(parse_json(body))
        id, reason = context.request.path_params["id"], given.reason
        return json_response(
            encode_approval(record(id, by=_reviewer(context, given), reason=reason))
        )

    return await context.read(answer)


async def settle(context: RequestContext) -> Response:
    def answer(body: bytes) -> Response:
        sent = parse_json(body)
        given = _Settlement.check(sent)
        settled = _ledger(context).settle(
            context.request.path_params["id"],
            happened=given.happened,
            by=_reviewer(context, given),
            result=sent.get("result"),  # empty text is a result too
            reason=given.reason,
        )
        return json_response(encode_approval(settled))

    return await context.read(answer)


def _ledger(context: RequestContext) -> Approvals:
    return Approvals(home=context.collector.home)


def _reviewer(context: RequestContext, given: _Decision) -> Principal:
    caller = context.caller
    roles = given.roles if OWN in caller.rights else caller.roles
    return Principal(caller.recorded_name(given.by) or "", roles=roles or ())
