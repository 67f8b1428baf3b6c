"""Relays messages between a client and a server, and takes the tool calls aside to guard them."""

import asyncio
import json
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Protocol

import mcp_types as types

from lusser.errors import UsageError
from lusser.integrations.mcp_proxy import replies
from lusser.integrations.mcp_proxy.calls import Session, ToolCall
from lusser.integrations.mcp_proxy.catalog import Catalog
from lusser.integrations.mcp_proxy.connection import (
    CANCELLED,
    Connection,
    Message,
    Transport,
    part,
)
from lusser.integrations.mcp_proxy.rules import Rules
from lusser.integrations.mcp_proxy.runs import NOT_CHECKED, Runs
from lusser.integrations.mcp_proxy.stdio import to_line
from lusser.runtime.callbacks import log_failure

_LAST_ANSWERS_SECONDS = 30.0  # for the requests in flight when either side leaves
_IDLE_CHECK_SECONDS = 1.0
_log = logging.getLogger("lusser")


class Client(Protocol):
    async def receive(self) -> bytes:
        """The next line. It is empty once the client has gone."""

    def write(self, line: bytes) -> None: ...


class Proxy:
    def __init__(
        self, client: Client, transport: Transport, server_id: str, rules: Rules, wait: float
    ) -> None:
        """Proxies with the same `server_id` take over each other's approvals and results."""
        self._client, self._rules = client, rules
        self._server = Connection(transport, self._from_server)
        self._catalog = Catalog(self._server, rules)
        runs = Runs(self._catalog.guard, rules, server_id)
        self._session = Session(self._server, self._catalog, runs, self._send, wait)
        self._client_name: Any = None
        self._answering: dict[Any, asyncio.Task[None]] = {}  # by the id of the client's request
        self._relayed: set[Any] = set()  # the ids of the requests that the server has yet to answer
        self._calls: set[ToolCall] = set()
        self._stopped = asyncio.Event()
        self._failure: UsageError | None = None

    def stop(self) -> None:
        """End now. Calls in flight are cancelled."""
        self._stopped.set()

    async def serve(self) -> None:
        """Relay until either side leaves. Raises UsageError if the rules do not fit the server."""
        client = asyncio.create_task(self._read_client())
        server = asyncio.create_task(self._server.read())
        leaving = asyncio.create_task(self._leave_idle_runs())
        stopped = asyncio.create_task(self._stopped.wait())
        try:
            done, _ = await asyncio.wait([client, server, stopped], return_when="FIRST_COMPLETED")
            for task in done:
                task.result()
            client.cancel()
            await self._give_last_answers(server)
        finally:
            self.stop()
            working = [client, *self._answering.values(), *(call.task for call in self._calls)]
            for task in working:
                task.cancel()
            await asyncio.wait([*working, leaving, stopped])
            await self._session.runs.leave_all()
            server.cancel()
        if self._failure:
            raise self._failure

    async def _give_last_answers(self, server: asyncio.Task[None]) -> None:
        self._session.wait = 0
        for call in self._calls:
            if call.is_held:
                call.task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_ANSWERS_SECONDS):
                while not self._stopped.is_set() and (
                    self._answering or (self._relayed and not server.done())
                ):
                    await asyncio.sleep(0.01)

    async def _leave_idle_runs(self) -> None:
        while not self._stopped.is_set():
            await self._session.runs.leave_idle()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), _IDLE_CHECK_SECONDS)

    def _from_server(self, message: Message, line: bytes) -> None:
        if message.get("method") == "notifications/tools/list_changed":
            self._catalog.mark_changed()
        elif "method" not in message and isinstance(id := message.get("id"), int | str):
            self._relayed.discard(id)
        self._client.write(line if line.endswith(b"\n") else line + b"\n")

    async def _read_client(self) -> None:
        while line := await self._client.receive():
            if line.strip() and (message := self._parse(line)):
                self._from_client(message)

    def _parse(self, line: bytes) -> Message | None:
        """Only what was parsed is sent on, so the server cannot read a tool call into the rest."""
        parsed = None
        try:
            parsed = json.loads(line.decode("utf-8-sig", errors="replace"))
            typed = types.jsonrpc_message_adapter.validate_python(parsed)
        except (ValueError, RecursionError):
            code = types.PARSE_ERROR if parsed is None else types.INVALID_REQUEST
            id = part(parsed).get("id") if "method" in part(parsed) else None
            told = "This is not one JSON-RPC message. Send one object a line, and no batch."
            self._send({"id": id if type(id) in (int, str) else None} | replies.error(code, told))
            return None
        return {name: value for name, value in parsed.items() if name in type(typed).model_fields}

    def _from_client(self, message: Message) -> None:
        method, id, params = message.get("method"), message.get("id"), part(message, "params")
        if self._client_name is None:
            info = part(params, "clientInfo") or part(params, "_meta", types.CLIENT_INFO_META_KEY)
            self._client_name = info.get("name")
        cancelled = params.get("requestId") if method == CANCELLED else None
        if method == "tools/call" and id is None:
            _log.warning("A tool call without an id was dropped.")
        elif method == "tools/call":
            self._answer(id, self._call_tool(id, params))
        elif method == "tools/list" and id is not None:
            self._answer(id, self._list_tools(params))
        elif isinstance(cancelled, int | str) and cancelled in self._answering:
            self._answering[cancelled].cancel(params.get("reason"))
        else:
            if isinstance(cancelled, int | str):
                self._relayed.discard(cancelled)
            elif method and id is not None and method != "subscriptions/listen":  # It never ends.
                self._relayed.add(id)
            self._server.send(message)

    def _answer(self, id: Any, work: Coroutine[Any, Any, Message]) -> None:
        async def answer() -> None:
            try:
                reply = await work
            except UsageError as error:
                reply, self._failure = replies.error(types.INTERNAL_ERROR, str(error)), error
                self.stop()
            except ConnectionError as error:
                reply = replies.error(types.CONNECTION_CLOSED, str(error))
            except Exception as error:
                log_failure("A request was refused", error)
                reply = replies.error(types.INTERNAL_ERROR, NOT_CHECKED)
            self._send(reply | {"id": id})

        def forget(task: asyncio.Task[None]) -> None:
            work.close()  # It never started, if the client cancelled at once.
            if self._answering.get(id) is task:
                del self._answering[id]

        self._answering[id] = asyncio.create_task(answer())
        self._answering[id].add_done_callback(forget)

    async def _list_tools(self, params: Message) -> Message:
        if self._catalog.is_checked:
            self._catalog.mark_changed()  # Not every server says when its tools change.
        else:
            with suppress(ConnectionError):  # The client gets the server's own error below.
                await self._catalog.refresh(part(params, "_meta"))
        response = await self._server.request("tools/list", params)
        if isinstance(tools := part(response, "result").get("tools"), list):
            tools[:] = [tool for tool in tools if self._rules.permits(str(part(tool).get("name")))]
        return response

    async def _call_tool(self, id: Any, params: Message) -> Message:
        if not isinstance(params.get("name"), str):
            return replies.error(types.INVALID_PARAMS, "The call has no name. Give a tool's name.")
        for call in self._calls:
            if call.take_answer(params):
                return await call.reply()
        if self._catalog.is_checked and params["name"] not in self._catalog.tools:
            self._catalog.mark_changed()
        await self._catalog.refresh(part(params, "_meta"))
        names = [str(name) for name in (self._client_name, self._server.name) if name]
        call = ToolCall(self._session, self._rules.agent or "/".join(names) or "mcp", id, params)
        self._calls.add(call)
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        return await call.reply()

    def _send(self, message: Message) -> None:
        self._client.write(to_line({"jsonrpc": "2.0"} | message))
