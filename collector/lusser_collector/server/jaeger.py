"""The routes of Jaeger's query API."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Raw
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lusser_collector.client import protocol
from lusser_collector.common import quick_json
from lusser_collector.common.records import Json
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.export.jaeger.parameters import read_period, read_search, read_trace_id
from lusser_collector.export.jaeger.services import Services
from lusser_collector.export.jaeger.traces import ShownTrace, find_traces, get_traces
from lusser_collector.otlp.encode import to_json_resources
from lusser_collector.server.collector import Collector
from lusser_collector.server.tokens import READ
from lusser_collector.server.web import RequestContext, route
from lusser_collector.store.contents import Query

MAX_ANSWER_BYTES = 64 * 2**20

_MAX_TRACE_IDS = 100
_NOT_FOUND = "trace not found"  # Jaeger's own words


class _NotFound(BadInput):
    pass


def routes(collector: Collector) -> list[Route]:
    api = _Api(collector.store.peek)
    return [
        _route("/api/services", api.services),
        _route("/api/services/{name:path}/operations", api.operations),
        _route("/api/traces", api.search),
        _route("/api/traces/{id}", api.trace),
        _route("/api/dependencies", api.dependencies),
        _route("/api/v3/services", api.services_v3),
        _route("/api/v3/operations", api.operations_v3),
        _route("/api/v3/traces/{id}", api.trace_v3),
    ]


def _route(path: str, answer: Callable[[Request], Json]) -> Route:
    def respond(collector: Collector, request: Request) -> Response:
        with suppress(Unavailable, OSError):  # a full disk does not stop reading
            collector.intake.drain_spool()
        # This derives and scores what has arrived, so the answer's own queries need not wait.
        collector.store.query("select risk from runs limit 0")
        try:
            status, body = 200, answer(request)
        except BadInput as error:
            status = 404 if isinstance(error, _NotFound) else 400
            collector.counters.add(requests_refused=1)
            body = _listing(None, [{"code": status, "msg": str(error)}])
        return Response(quick_json.dumps(body), status, media_type=protocol.JSON)

    async def handle(context: RequestContext) -> Response:
        return await context.collector.readers.run(respond, context.collector, context.request)

    # Grafana's data source proxy, or one in front of Jaeger's UI, passes on its page's requests.
    return route("GET", path, READ, handle, proxied=True)


class _Api:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._services = Services(query)

    def services(self, request: Request) -> Json:
        names = [*self._services.operations()]
        return _listing(names, total=len(names))

    def operations(self, request: Request) -> Json:
        operations = self._services.operations().get(request.path_params["name"], ())
        names = [*dict.fromkeys(name for name, _ in operations)]
        return _listing(names, total=len(names))

    def dependencies(self, request: Request) -> Json:
        period = read_period(request.query_params.multi_items())
        return _listing(self._services.dependencies(*period))

    def search(self, request: Request) -> Json:
        if named := request.query_params.getlist("traceID"):  # as Jaeger's UI compares traces
            return self._several(named)
        return _bounded(find_traces(self._query, read_search(request.query_params.multi_items())))

    def trace(self, request: Request) -> Json:
        return _listing([self._named(request).to_json()])

    def services_v3(self, request: Request) -> Json:
        return {"services": [*self._services.operations()]}

    def operations_v3(self, request: Request) -> Json:
        operations = self._services.operations().get(request.query_params.get("service", ""), ())
        return {"operations": [{"name": name, "spanKind": kind} for name, kind in operations]}

    def trace_v3(self, request: Request) -> Json:
        return {"result": {"resourceSpans": to_json_resources(self._named(request).spans)}}

    def _named(self, request: Request) -> ShownTrace:
        for trace in get_traces(self._query, [read_trace_id(request.path_params["id"])]):
            return trace
        raise _NotFound(_NOT_FOUND)  # An older Grafana fails on an empty list.

    def _several(self, named: list[str]) -> Json:
        if len(named) > _MAX_TRACE_IDS:
            raise BadInput(f"A request takes up to {_MAX_TRACE_IDS} trace ids. Ask for fewer.")
        missing = {read_trace_id(text): text for text in named}
        found = get_traces(self._query, [*missing])
        answer = _bounded(it.to_json() for it in found if missing.pop(it.spans[0].trace_id))
        errors = [{"msg": _NOT_FOUND, "traceID": text} for text in missing.values()]
        return answer | {"errors": answer["errors"] or errors or None}


def _listing(data: list[Any] | None, errors: list[Json] | None = None, total: int = 0) -> Json:
    return {"data": data, "total": total, "limit": 0, "offset": 0, "errors": errors}


def _bounded(traces: Iterable[Json]) -> Json:
    encoded: list[Raw] = []
    size = 0
    for trace in traces:
        if size > MAX_ANSWER_BYTES:
            said = f"Only the first {len(encoded):,} traces fit in an answer. Lower the limit."
            return _listing(encoded, [{"code": 413, "msg": said}])
        encoded.append(Raw(quick_json.dumps(trace)))
        size += len(encoded[-1])
    return _listing(encoded)
