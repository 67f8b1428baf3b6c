"""The connection to the guarded server: the proxy's own requests, and their answers."""

import asyncio
import itertools
import json
import logging
from collections.abc import Callable
from typing import Any, Protocol
from uuid import uuid4

import mcp_types as types
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from pydantic import ValidationError

Message = dict[str, Any]
CANCELLED = "notifications/cancelled"
NOT_SENT = "lusser/not-sent"  # as the `data` of an error that the proxy's own transport made
_log = logging.getLogger("lusser")


class Transport(Protocol):
    def send(self, message: Message) -> None: ...

    async def receive(self) -> bytes:
        """The next message as one line of JSON. It is empty once the server has gone."""


class NotSent(ConnectionError):
    """The request never reached the server, and so had no effect."""


class Connection:
    def __init__(self, transport: Transport, on_message: Callable[[Message, bytes], None]) -> None:
        """`on_message` gets all that does not answer a `request`, parsed and as it was sent."""
        self.send = transport.send
        self.name: str | None = None  # the server's, once it has given one
        self._transport, self._on_message = transport, on_message
        self._id_prefix = f"lusser-{uuid4().hex[:8]}-"  # so that no id of the client's is the same
        self._numbers = itertools.count(1)
        self._waiting: dict[str, asyncio.Future[Message]] = {}
        self._closed = False

    async def read(self) -> None:
        """Hand out the server's messages until it has gone."""
        try:
            while line := await self._transport.receive():
                self._dispatch(line)
        finally:
            self._closed = True
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(ConnectionError("The server stopped before it answered."))

    async def request(self, method: str, params: Message) -> Message:
        """The response, with a `result` or an `error`. Cancelling this cancels the request."""
        if self._closed:
            raise NotSent("The server has stopped.")
        id = f"{self._id_prefix}{next(self._numbers)}"
        self._waiting[id] = asyncio.get_running_loop().create_future()
        try:
            self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            response = await self._waiting[id]
            if (error := part(response, "error")).get("data") == NOT_SENT:
                raise NotSent(error["message"])
            return response
        except asyncio.CancelledError as cancelled:
            reason = {"reason": cancelled.args[0]} if cancelled.args else {}
            if not self._closed:
                self.notify(CANCELLED, {"requestId": id, **reason})
            raise
        finally:
            del self._waiting[id]

    def notify(self, method: str, params: Message) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def tools_page(self, meta: Message, cursor: str | None) -> types.ListToolsResult:
        params = {"_meta": meta or None, "cursor": cursor}
        given = {name: value for name, value in params.items() if value is not None}
        response = await self.request("tools/list", given)
        result = part(response, "result")
        if isinstance(tools := result.get("tools"), list):
            result = result | {"tools": [*filter(_is_valid_tool, tools)]}
        try:
            return types.ListToolsResult.model_validate(result)
        except ValidationError:
            why = part(response, "error").get("message", "its answer is not a list of tools")
            raise ConnectionError(f"The server did not list its tools ({why!s:.200}).") from None

    async def introduce(self) -> Message:
        """Begin a session of the proxy's own. Gives the `_meta` that its requests need."""
        client = {"name": "lusser", "version": "1"}
        hello = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}}
        if "result" in await self.request("initialize", hello | {"clientInfo": client}):
            self.notify("notifications/initialized", {})
            return {}
        return {  # Newer versions of MCP have no handshake.
            types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            types.CLIENT_INFO_META_KEY: client,
            types.CLIENT_CAPABILITIES_META_KEY: {},
        }

    def _dispatch(self, line: bytes) -> None:
        try:
            parsed = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            parsed = None
        message = parsed if isinstance(parsed, dict) else {}
        if self.name is None:
            result = part(message, "result")
            info = part(result, "serverInfo") or part(result, "_meta", types.SERVER_INFO_META_KEY)
            self.name = info.get("name")
        id = message.get("id")
        if "method" in message or not (isinstance(id, str) and id.startswith(self._id_prefix)):
            self._on_message(message, line)
        elif (answer := self._waiting.get(id)) and not answer.done():
            answer.set_result(message)


def _is_valid_tool(tool: Any) -> bool:
    try:
        types.Tool.model_validate(tool)
    except ValidationError:
        told = "The server's definition of the tool %.80r is not valid, so its calls are refused."
        _log.warning(told, part(tool).get("name"))
        return False
    return True


def part(message: Any, *path: str) -> Message:
    """The object at a path. It is empty if the sender put none there."""
    for key in path:
        message = message.get(key) if isinstance(message, dict) else None
    return message if isinstance(message, dict) else {}
