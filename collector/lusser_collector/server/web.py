"""What every HTTP route shares: authentication, a bounded body, and OTLP's error format."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from lusser_collector.client import protocol
from lusser_collector.common.rendering import to_json
from lusser_collector.errors import Unavailable
from lusser_collector.server.authentication import Caller
from lusser_collector.server.collector import Collector
from lusser_collector.server.executors import BoundedExecutor
from lusser_collector.server.limits import (
    ARRIVAL_SECONDS,
    MIB,
    Charge,
    RequestTooLarge,
    Unsupported,
)
from lusser_collector.server.refusals import RETRY_SECONDS, refuse

_MAX_QUERY_BYTES = 4 * MIB
_PROTOBUF_TYPES = (protocol.PROTOBUF, "application/protobuf")
_REFUSAL_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_SECONDS)}}


@dataclass(frozen=True)
class RequestContext:
    """An authenticated request, with its caller and the collector that serves it."""

    collector: Collector
    request: Request
    caller: Caller

    @property
    def is_json(self) -> bool:
        return _media_type(self.request) == protocol.JSON

    async def write(self, work: Callable[[bytes], Any], *, json: bool, protobuf: bool) -> Any:
        """Hand the decompressed body to `work`, in a thread that may wait for a commit."""
        types = (protocol.JSON,) * json + _PROTOBUF_TYPES * protobuf
        encoding = self.request.headers.get("content-encoding", "")
        with self.collector.budget.hold() as charge:
            body = await self._body(types, self.collector.budget.max_request_bytes, charge)
            return await self.collector.write(work, body, encoding, charge)

    async def read(
        self, work: Callable[[bytes], Response], executor: BoundedExecutor | None = None
    ) -> Response:
        """Hand a small JSON body to `work`, outside the threads and the budget that ingest uses."""
        body = await self._body((protocol.JSON,), _MAX_QUERY_BYTES, lambda size: None)
        return await (executor or self.collector.readers).run(work, body)

    async def _body(self, types: tuple[str, ...], limit: int, charge: Charge) -> bytes:
        if _media_type(self.request) not in types:
            raise Unsupported(f"Set Content-Type to {' or '.join(types[:2])}.")
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise RequestTooLarge(limit)
        chunks, size = [], 0
        try:
            async with asyncio.timeout(ARRIVAL_SECONDS):
                async for chunk in self.request.stream():
                    size += len(chunk)
                    if size > limit:
                        raise RequestTooLarge(limit)
                    charge(len(chunk))
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            raise Unavailable("A request's body did not arrive whole. Send it again.") from None
        return b"".join(chunks)


def route(
    method: str,
    path: str,
    right: str | None,
    handler: Callable[[RequestContext], Awaitable[Response]],
    *,
    proxied: bool = False,
) -> Route:
    """A route for callers who have `right`; with None, for any authenticated caller."""

    async def authenticated(collector: Collector, request: Request) -> Response:
        return await handler(
            RequestContext(
                collector, request, collector.authenticator.authenticate(request.headers, right)
            )
        )

    return open_route(method, path, authenticated, proxied=proxied)


def open_route(
    method: str,
    path: str,
    handler: Callable[[Collector, Request], Awaitable[Response]],
    *,
    proxied: bool = False,
) -> Route:
    """A route that asks for no token."""

    async def endpoint(request: Request) -> Response:
        collector: Collector = request.app.state.collector
        try:
            collector.authenticator.refuse_browsers(request.headers, proxied=proxied)
            return await handler(collector, request)
        except Exception as error:
            refusal = refuse(error, collector.counters)
            response = message_response(request, refusal.status, refusal.http_status)
            response.headers.update(_REFUSAL_HEADERS.get(refusal.http_status, {}))
            return response

    return Route(path, endpoint, methods=[method])


async def no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    status = Status(message=f"{error.detail}. This is Lusser's collector: POST to /v1/traces.")
    response = message_response(request, status, error.status_code)
    response.headers.update(error.headers or {})
    return response


def message_response(request: Request, message: Message, status: int = 200) -> Response:
    """OTLP answers in the request's own encoding."""
    media_type = _media_type(request)
    if media_type in _PROTOBUF_TYPES and not request.scope["path"].startswith("/api/"):
        return Response(message.SerializeToString(), status, media_type=media_type)
    return json_response(MessageToDict(message), status)


def json_response(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, media_type=protocol.JSON)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
