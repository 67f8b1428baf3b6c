"""Approvals over HTTP. The ledger takes a name on trust; here the token gives it."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from lusser import Approval, Approvals, Principal
from lusser_collector.client.approvals import encode_approval
from lusser_collector.server.authentication import OWN
from lusser_collector.server.bodies import Body, parse_json
from lusser_collector.server.web import Call, json_response


class _Decision(Body, kw_only=True):
    usage = "`reason`, `by` and `roles`"
    reason: str | None = None
    by: str | None = None
    roles: list[str] | None = None


class _Settlement(_Decision):
    usage = "`happened` as true or false, and optionally `result`, `reason`, `by` and `roles`"
    happened: bool
    result: Any = None


async def waiting(call: Call) -> Response:
    asked = call.request.query_params
    everything = asked.get("all", "").lower() in ("1", "true")

    def find() -> Response:
        found = _ledger(call).list(all=everything, run_id=asked.get("run_id"))
        return json_response([encode_approval(approval) for approval in found])

    return await call.collector.readers.run(find)


async def approve(call: Call) -> Response:
    return await _decide(call, _ledger(call).approve)


async def reject(call: Call) -> Response:
    return await _decide(call, _ledger(call).reject)


async def _decide(call: Call, record: Callable[..., Approval]) -> Response:
    def answer(body: bytes) -> Response:
        given = _Decision.check(parse_json(body))
        id, reason = call.request.path_params["id"], given.reason
        return json_response(encode_approval(record(id, by=_reviewer(call, given), reason=reason)))

    return await call.read(answer)


async def settle(call: Call) -> Response:
    def answer(body: bytes) -> Response:
        sent = parse_json(body)
        given = _Settlement.check(sent)
        settled = _ledger(call).settle(
            call.request.path_params["id"],
            happened=given.happened,
            by=_reviewer(call, given),
            result=sent.get("result"),  # empty text is a result too
            reason=given.reason,
        )
        return json_response(encode_approval(settled))

    return await call.read(answer)


def _ledger(call: Call) -> Approvals:
    return Approvals(home=call.collector.home)


def _reviewer(call: Call, given: _Decision) -> Principal:
    caller = call.caller
    roles = given.roles if OWN in caller.rights else caller.roles
    return Principal(caller.signature(given.by) or "", roles=roles or ())
