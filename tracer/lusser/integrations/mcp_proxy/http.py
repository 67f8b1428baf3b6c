"""A server on streamable HTTP, through the SDK's transport."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

import httpx2
import mcp_types as types
from mcp import SessionNotFoundError
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage

from lusser.errors import LusserError, UsageError
from lusser.integrations.mcp_proxy.connection import NOT_SENT, Message, Transport, part
from lusser.integrations.mcp_proxy.stdio import to_line

_CONNECT_SECONDS = 30.0
_log = logging.getLogger("lusser")


class HttpServer:
    """Adds the headers that MCP needs on HTTP, which a client on stdio does not send."""

    def __init__(self, incoming: AsyncIterator[SessionMessage | Exception]) -> None:
        self.outgoing: asyncio.Queue[SessionMessage] = asyncio.Queue()
        self.lost_session = False
        self._incoming = incoming
        self._version: str | None = None  # from the handshake
        self._methods: dict[Any, str] = {}  # of the requests whose answers set headers, by id
        self._schemas: dict[str, Any] = {}

    def send(self, message: Message) -> None:
        if message.get("method") in ("initialize", "tools/list"):
            self._methods[message.get("id")] = message["method"]
        typed = types.jsonrpc_message_adapter.validate_python(message)
        metadata = ClientMessageMetadata(headers=self._headers(message))
        self.outgoing.put_nowait(SessionMessage(typed, metadata))

    async def receive(self) -> bytes:
        while not self.lost_session and (received := await anext(self._incoming, None)):
            if isinstance(received, Exception):
                _log.warning("A message of the server was dropped (%s).", type(received).__name__)
                continue
            message = received.message.model_dump(mode="json", by_alias=True, exclude_unset=True)
            if "method" not in message:
                self._note_result(self._methods.pop(message["id"], None), part(message, "result"))
            error_type = getattr(received.metadata, "error_type", None)
            self.lost_session = error_type is SessionNotFoundError
            return to_line(message)
        return b""

    def _note_result(self, method: str | None, result: Message) -> None:
        if method == "initialize":
            self._version = result.get("protocolVersion")
        elif method == "tools/list" and isinstance(tools := result.get("tools"), list):
            self._schemas |= {str(part(it).get("name")): part(it, "inputSchema") for it in tools}

    def _headers(self, message: Message) -> dict[str, str]:
        method, params = message.get("method", ""), part(message, "params")
        version = part(params, "_meta").get(types.PROTOCOL_VERSION_META_KEY)
        if not isinstance(version, str):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            if method == "tools/call":
                mirrored = inbound.x_mcp_header_map(self._schemas.get(name, {}))
                headers |= inbound.mcp_param_headers(mirrored, part(params, "arguments"))
        return headers


class _Client(httpx2.AsyncClient):
    def build_request(self, *args: Any, json: Any = None, **options: Any) -> httpx2.Request:
        """Sends JSON as ASCII. Text that was cut inside an emoji has no form in UTF-8."""
        if json is not None:
            options["content"] = to_line(json)
        return super().build_request(*args, **options)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Marks the two failures which prove that the server did not act on a message."""
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            return _not_sent(request, "The server cannot be reached. Check that it is running.")
        if response.status_code != HTTPStatus.UNAUTHORIZED:
            return response
        await response.aclose()
        return _not_sent(request, "The server answered 401. Give it a valid token with --header.")


def _not_sent(request: httpx2.Request, why: str) -> httpx2.Response:
    """The SDK passes this error on as the answer to the request."""
    error = {"code": types.CONNECTION_CLOSED, "message": why, "data": NOT_SENT}
    body = {"jsonrpc": "2.0", "id": None, "error": error}
    return httpx2.Response(HTTPStatus.BAD_GATEWAY, json=body, request=request)


@asynccontextmanager
async def http_server(url: str, headers: Mapping[str, str]) -> AsyncIterator[Transport]:
    try:
        httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise UsageError(f"The server's URL is not valid ({error}). Correct it.") from None
    # Only the client and the rules limit how long a tool may take, and how much it may answer.
    timeout = httpx2.Timeout(_CONNECT_SECONDS, read=None)
    failure = None
    async with (
        _Client(headers=headers, timeout=timeout) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
        ) as (incoming, outgoing),
    ):
        server = HttpServer(aiter(incoming))

        async def keep_sending() -> None:
            while True:
                await outgoing.send(await server.outgoing.get())

        sending = asyncio.create_task(keep_sending())
        try:
            yield server
        except Exception as error:  # The SDK's task group would wrap it in an ExceptionGroup.
            failure = error
        finally:
            sending.cancel()
    if failure:
        raise failure
    if server.lost_session:
        raise LusserError("The server has ended the session. Connect the client again.")
