"""One tool call of the client: holds it for approval, and sends it on once the guards allow."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from pydantic import ValidationError

from lusser.approvals import Approval
from lusser.arguments.definitions import own_name
from lusser.context.call import Proposal
from lusser.errors import RunStopped, ToolFailure
from lusser.integrations.common.guard import reported_failure
from lusser.integrations.common.mcp_tools import result_text, result_value
from lusser.integrations.mcp_proxy import replies
from lusser.integrations.mcp_proxy.catalog import Catalog
from lusser.integrations.mcp_proxy.connection import Connection, Message, NotSent, part
from lusser.integrations.mcp_proxy.runs import NOT_CHECKED, Runs
from lusser.ledger import LedgerError, open_ledger, requests
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import AWAITING

POLL_SECONDS = 0.2
_PROGRESS_SECONDS = 2.0
_INPUT_SECONDS = 600.0  # for the client to answer a question of the server
_ANSWER_FIELDS = ("inputResponses", "requestState")
# MCP defines these errors as refusals before the tool starts.
_NOT_STARTED = (
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
_propagator = TraceContextTextMapPropagator()
_log = logging.getLogger("lusser")


@dataclass
class Session:
    """What all the calls of one client share."""

    server: Connection
    catalog: Catalog
    runs: Runs
    send: Callable[[Message], None]  # to the client
    wait: float  # the seconds for which a call is held for approval


class ToolCall:
    """It spans several requests if the server answers `input_required`, and is still one step."""

    def __init__(self, session: Session, agent: str, id: Any, params: Message) -> None:
        self.is_held = False
        self._session, self._params = session, params
        self._tools = session.catalog.tools
        self._name = own_name(params["name"], self._tools)
        self._replies: asyncio.Queue[Message] = asyncio.Queue()
        self._answer: asyncio.Future[Message] | None = None  # to the server's question
        self._state: Any = None  # the `requestState` that came with that question
        self._response: Message | None = None
        self._pending_id: str | None = None
        self.task = asyncio.create_task(self._perform(agent, id))

    async def reply(self) -> Message:
        """The response to the client's latest request. Cancelling this cancels the call."""
        try:
            return await self._replies.get()
        except asyncio.CancelledError as cancelled:
            self.task.cancel(*cancelled.args)
            raise

    def take_answer(self, params: Message) -> bool:
        """Go on with this request, if it answers the question that the server asked here."""
        if not self._answer or self._answer.done() or params.keys().isdisjoint(_ANSWER_FIELDS):
            return False
        if params.get("requestState") != self._state or any(
            params.get(name) != self._params.get(name) for name in ("name", "arguments")
        ):
            return False
        self._answer.set_result(params)
        return True

    async def _perform(self, agent: str, id: Any) -> None:
        session, params = self._session, self._params
        parent = _trace_of(part(params, "_meta"))
        proposal = Proposal(self._name, params.get("arguments"), None, str(id), span_parent=parent)
        listed = session.catalog.listed.get(self._name)
        try:
            step = await session.runs.perform(agent, self._tools, proposal, self._send, self._hold)
            if step.status == "waiting" and self._pending_id:
                reply = replies.pending(params, self._pending_id)
            else:
                has_schema = bool(listed and listed.output_schema)
                reply = replies.of_step(self._params, step, self._response, has_schema)
        except RunStopped as stop:
            told = f"Lusser stopped this run ({stop.reason}), and takes no more calls in it."
            reply = replies.refusal(params, f"{told} Tell the user so.")
        except Exception as error:
            log_failure("A call was refused", error)
            reply = self._response or replies.refusal(params, NOT_CHECKED)
        self._replies.put_nowait(reply)

    async def _hold(self, request: Approval) -> None:
        """The executor's approver. It never decides: it waits for a person to do so elsewhere."""
        told = f"{request.tool} waits for approval: lusser approve {request.id}"
        _log.warning("%s", told)
        token = part(self._params, "_meta").get("progressToken")
        started, reports = time.monotonic(), 0
        self.is_held, self._pending_id = True, request.id
        try:
            while (waited := time.monotonic() - started) < self._session.wait:
                if token is not None and waited >= reports * _PROGRESS_SECONDS:
                    reports += 1
                    # Progress must rise, so it stays below any that the server reports later.
                    progress = {"progressToken": token, "progress": reports / 1e6, "message": told}
                    self._session.send({"method": "notifications/progress", "params": progress})
                await asyncio.sleep(min(POLL_SECONDS, self._session.wait - waited))
                if not await _is_pending(request.id):
                    self._pending_id = None
                    return
        except asyncio.CancelledError:
            # The request stays open for a repeat, so its step waits and has not failed.
            if not await _is_pending(request.id):
                raise
            self.task.uncancel()
        finally:
            self.is_held = False

    async def _send(self, /, **arguments: Any) -> Any:
        """The tool's handler. The server gets the arguments that were checked, and no others."""
        tool, self._response = self._tools[self._name], None
        try:
            response = await self._request(arguments)
            while part(response, "result").get("resultType") == "input_required":
                self._params = await self._ask_client(response)
                response = await self._request(arguments)
        except NotSent as error:
            raise ToolFailure(str(error)) from None
        except ConnectionError as error:
            raise reported_failure(tool, str(error)) from None
        self._response = response
        if not isinstance(result := response.get("result"), dict):
            code, message = map(part(response, "error").get, ("code", "message"))
            if code == types.REQUEST_TIMEOUT:
                raise TimeoutError(message)
            told = str(message or "The server's answer has no result.")
            raise ToolFailure(told) if code in _NOT_STARTED else reported_failure(tool, told)
        value, text = result, ""
        with suppress(ValidationError):  # It is a task, or has content of a newer kind.
            typed = types.CallToolResult.model_validate(result)
            value, text = result_value(typed), result_text(typed)
        if result.get("isError"):
            raise reported_failure(tool, text or "The tool failed.")
        return result if tool._uses_ledger else value  # A repeat needs the whole result.

    async def _request(self, arguments: Message) -> Message:
        given, meta = self._params, part(self._params, "_meta").copy()
        _propagator.inject(meta)
        params = {name: given[name] for name in ("task", *_ANSWER_FIELDS) if name in given}
        params |= {"name": self._name, "arguments": arguments, "_meta": meta}
        return await self._session.server.request("tools/call", params)

    async def _ask_client(self, question: Message) -> Message:
        self._answer = asyncio.get_running_loop().create_future()
        self._state = question["result"].get("requestState")
        self._replies.put_nowait(question)
        return await asyncio.wait_for(self._answer, _INPUT_SECONDS)


async def _is_pending(id: str) -> bool:
    ledger = open_ledger()
    try:
        return (await AWAITING.query(ledger, requests.get, ledger, id)).state == "pending"
    except LedgerError:  # If the approver raised, the executor would withdraw the request.
        return False


def _trace_of(meta: Message) -> Context | None:
    carrier = {name: value for name, value in meta.items() if isinstance(value, str)}
    context = _propagator.extract(carrier, Context())
    return context if trace.get_current_span(context).get_span_context().is_valid else None
