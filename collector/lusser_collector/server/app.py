"""The collector's HTTP routes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote

import pyarrow as pa
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from lusser_collector.client import protocol
from lusser_collector.client.warnings import warnings_of
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.export import metrics
from lusser_collector.server import approvals, jaeger, scores
from lusser_collector.server.authentication import OWN, Caller
from lusser_collector.server.bodies import Body, parse_json
from lusser_collector.server.collector import Collector
from lusser_collector.server.intake import Export
from lusser_collector.server.tokens import READ, REVIEW, SEND
from lusser_collector.server.web import (
    RequestContext,
    json_response,
    message_response,
    no_route,
    open_route,
    route,
)
from lusser_collector.store.maintenance.renewing import rebuild
from lusser_collector.store.maintenance.tasks import perform
from lusser_collector.store.status import describe


class _Query(Body):
    usage = "`sql` as text, and optionally `params` and `max_rows`"
    sql: str
    params: list[Any] | dict[str, Any] | None = None
    max_rows: int | None = None


class _Verdict(Body):
    usage = (
        "`run_id`, `success` as true or false, and optionally `source` as person or program, "
        "`judged_by`, `judged_at` and `note`"
    )
    run_id: str
    success: bool | None  # null only in a withdrawal
    source: Literal["person", "program"] | None = None
    judged_by: str | None = None
    judged_at: str | None = None  # any ISO 8601, of which msgspec reads only RFC 3339
    note: str | None = None
    withdrawn: bool = False


def make_app(collector: Collector) -> Starlette:
    routes = [
        route("POST", "/v1/traces", SEND, _otlp(collector.intake.traces)),
        route("POST", "/v1/logs", SEND, _otlp(collector.intake.logs)),
        route("POST", "/v1/metrics", SEND, _otlp(collector.intake.metrics)),
        open_route("GET", "/healthz", _health),
        route("GET", "/metrics", READ, _metrics),
        route("GET", "/api/whoami", None, _whoami),
        route("GET", "/api/counters", READ, _counters),
        route("POST", "/api/sql", READ, _sql),
        route("POST", "/api/spans", SEND, _spans),
        route("POST", "/api/verdicts", None, _verdicts),  # needs send or review
        route("POST", "/api/scores", None, scores.receive),  # likewise
        route("GET", "/api/approvals", REVIEW, approvals.waiting),  # arguments are not redacted
        route("GET", "/api/approvals/{id}", REVIEW, approvals.one),
        route("POST", "/api/approvals/{id}/approve", REVIEW, approvals.approve),
        route("POST", "/api/approvals/{id}/reject", REVIEW, approvals.reject),
        route("POST", "/api/approvals/{id}/settle", REVIEW, approvals.settle),
        route("POST", "/api/rebuild", OWN, _rebuild),
        route("GET", "/api/status", READ, _status),
        route("POST", "/api/upkeep/{task}", OWN, _maintain),
        *jaeger.routes(collector),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: no_route})
    app.router.redirect_slashes = False  # the stock exporter takes a redirect for success
    app.state.collector = collector
    return app


def _otlp(export: Export) -> Callable[[RequestContext], Awaitable[Response]]:
    async def handle(context: RequestContext) -> Response:
        answer = await context.write(
            lambda body: export(body, context.is_json, context.caller.sender),
            json=True,
            protobuf=True,
        )
        return message_response(context.request, answer)

    return handle


async def _health(collector: Collector, request: Request) -> Response:
    await collector.listening.wait()
    answer = {"status": "ok"}
    if challenge := request.query_params.get("challenge"):
        answer["proof"] = collector.address.proof(challenge)
    return json_response(answer)


async def _metrics(context: RequestContext) -> Response:
    body = await context.collector.readers.run(context.collector.metrics.render)
    return Response(body, media_type=metrics.MEDIA_TYPE)


async def _whoami(context: RequestContext) -> Response:
    return json_response(asdict(context.caller))


async def _counters(context: RequestContext) -> Response:
    return json_response(context.collector.counters.read())


async def _sql(context: RequestContext) -> Response:
    store = context.collector.store

    def answer(body: bytes) -> Response:
        query = _Query.check(protocol.decode_query(body))
        limits = {} if query.max_rows is None else {"max_rows": query.max_rows}
        with suppress(Unavailable, OSError):  # a full disk does not stop reading
            # So that a run which has just ended is in the answer, as it is with no collector.
            context.collector.intake.drain_spool()
        table = store.query(query.sql, query.params, **limits)
        if protocol.ARROW not in context.request.headers.get("accept", ""):
            response = json_response(_rows(table))
            for warning in warnings_of(table):
                response.headers.append("Lusser-Warning", quote(warning, safe=" ,.:;'`"))
            return response
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return Response(memoryview(sink.getvalue()), media_type=protocol.ARROW)

    return await context.read(answer)


def _rows(table: pa.Table) -> Any:
    if len({*table.column_names}) < table.num_columns:
        raise BadInput("Two columns have one name, which JSON cannot hold. Rename one with AS.")
    try:
        return table.to_pylist()
    except (OverflowError, ValueError):
        raise BadInput(
            "A value has no form in JSON. Select it as text, or ask for Arrow."
        ) from None


async def _spans(context: RequestContext) -> Response:
    """As /v1/traces, but the answer says how many spans were new."""
    receipt = await context.write(
        lambda body: context.collector.intake.spans(body, context.caller.sender),
        json=False,
        protobuf=True,
    )
    return json_response(asdict(receipt))


async def _verdicts(context: RequestContext) -> Response:
    if REVIEW not in context.caller.rights:
        context.caller.require(SEND)

    def judge(body: bytes) -> int:
        given = parse_json(body)
        each = given if isinstance(given, list) else [given]
        context.collector.store.judge(
            [_verdict(_Verdict.check(one), context.caller) for one in each]
        )
        return len(each)

    return json_response({"stored": await context.write(judge, json=True, protobuf=False)})


def _verdict(given: _Verdict, caller: Caller) -> Verdict:
    judged_by, now = given.judged_by, datetime.now(UTC)
    try:
        time = datetime.fromisoformat(given.judged_at) if given.judged_at else now
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadInput("A verdict needs `judged_at` like 2026-01-31T09:00:00Z.") from None
    if given.withdrawn and not (given.source == "person" and given.judged_at):
        raise BadInput("Only a person's verdict can be withdrawn. Give `source` and `judged_at`.")
    if given.success is None and not given.withdrawn:
        raise BadInput("A verdict needs `success` as true or false.")
    if given.source == "person":
        caller.require(REVIEW)
        judged_by = caller.recorded_name(judged_by)
    return Verdict(
        run_id=given.run_id,
        success=None if given.withdrawn else given.success,
        source=given.source or "program",
        judged_by=judged_by or caller.name,
        # The latest verdict wins, so none may be from the future. A withdrawal names its verdict.
        judged_at=time if given.withdrawn else min(time, now),
        note=given.note,
    )


async def _rebuild(context: RequestContext) -> Response:
    await context.collector.writers.run(rebuild, context.collector.store)
    return json_response({})


async def _status(context: RequestContext) -> Response:
    collector = context.collector
    own = {
        "pid": collector.address.pid,
        "addresses": collector.addresses,
        "limits": asdict(collector.limits),
        "counters": collector.counters.read(),
    }
    status = await collector.readers.run(describe, collector.store)
    status["problems"] += collector.problems()
    return json_response(status | {"collector": own})


async def _maintain(context: RequestContext) -> Response:
    def work(body: bytes) -> Response:
        task = context.request.path_params["task"]
        return json_response(perform(context.collector.store, task, parse_json(body)))

    return await context.read(work, context.collector.maintainers)
