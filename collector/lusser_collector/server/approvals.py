"""Approvals over HTTP. The ledger takes a name on trust; here the token gives it."""

from collections.abc import Callable

from starlette.responses import Response

from lusser import Approval, Approvals, Principal
from lusser_collector.access.approvals import encode_approval
from lusser_collector.server.fields import Fields, parse_json
from lusser_collector.server.gate import OWN
from lusser_collector.server.web import Call, json_response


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
        given = Fields(parse_json(body), "A decision", "reason", "by", "roles")
        id, reason = call.request.path_params["id"], given.get("reason", str)
        return json_response(encode_approval(record(id, by=_reviewer(call, given), reason=reason)))

    return await call.read(answer)


async def settle(call: Call) -> Response:
    def answer(body: bytes) -> Response:
        sent = parse_json(body)
        given = Fields(sent, "A settlement", "happened", "result", "reason", "by", "roles")
        settled = _ledger(call).settle(
            call.request.path_params["id"],
            happened=given.need("happened", bool),
            by=_reviewer(call, given),
            result=sent.get("result"),
            reason=given.get("reason", str),
        )
        return json_response(encode_approval(settled))

    return await call.read(answer)


def _ledger(call: Call) -> Approvals:
    return Approvals(home=call.collector.home)


def _reviewer(call: Call, given: Fields) -> Principal:
    caller = call.caller
    roles = given.get("roles", list) if OWN in caller.rights else caller.roles
    return Principal(caller.signature(given.get("by", str)) or "", roles=roles or ())
