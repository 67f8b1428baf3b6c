"""LangChain and LangGraph: `create_agent(..., middleware=[Guard(rules)])`."""

import functools
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from uuid import UUID

from opentelemetry.context import Context
from opentelemetry.trace import set_span_in_context
from pydantic import BaseModel, ValidationError

from lusser.agent import confidence as sources
from lusser.approvals import Decision
from lusser.context.evidence import Rating, warn_of_no_confidence
from lusser.errors import ToolFailure
from lusser.integrations.common.extras import from_extra
from lusser.integrations.common.guard import BaseGuard, Content, reported_failure
from lusser.integrations.common.proposal import FrameworkProposal, faults_of, is_fresh
from lusser.integrations.common.rating import KEPT_AS, kept_rating, to_keep
from lusser.integrations.common.turns import begin_turn, end_turn, hide_in_turn
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.steps import Step

with from_extra("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        HumanMessage,
        ToolCall,
        ToolMessage,
        convert_to_messages,
    )
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.tracers.context import register_configure_hook
    from langgraph.errors import GraphBubbleUp, ParentCommand
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import interrupt

    from lusser.integrations.common.langchain_messages import (
        as_stated,
        content_of,
        facts_of,
        make_ids_distinct,
        offer_of,
        plain_call,
        recorded,
        schemas_of,
        takes_logprobs,
        tokens_of,
    )

__all__ = ["Guard"]

_CUT_OFF = ("length", "max_tokens", "MAX_TOKENS", "max_output_tokens")


class Guard(BaseGuard, AgentMiddleware[Any, Any]):
    """Puts all of an agent's tools under Lusser's guards.

    In a graph of your own, give `wrap_tool_call` and `awrap_tool_call` to the `ToolNode`.

    There, note model requests with `run.record_model`, and give the output to `run.finish`.
    Evidence is read from the state's `messages`. Stated confidence does not work, and for
    log-probabilities you must bind `logprobs=True`. LangGraph cannot tell apart the answers for
    calls that share a node. Decide those in the ledger, and then resume with any value.

    A run's conversation is the `thread_id`. An interrupt has `approval_id`, `run_id`, `tool`,
    `arguments`, `confidence` and `signals`. Its answer is a boolean or a `Decision`.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_blocking(self._ask(BLOCKING, request, handler))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._ask(AWAITING, request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_blocking(self._call(BLOCKING, request, handler))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._call(AWAITING, request, handler)

    async def _ask(self, driver: Driver, request: ModelRequest[Any], handler: Any) -> Any:
        tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
        model = request.model
        name = getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)
        self._begin_turn(request)
        began = await self._before_model(driver, tools)
        try:
            response: ModelResponse[Any] = await driver.resolve(handler(self._asking(request)))
        except GraphBubbleUp:
            raise
        except Exception as error:
            asked = functools.partial(content_of, request, None)
            await self._after_model(driver, began, str(name), asked, error=error)
            raise
        messages: list[BaseMessage] = []
        for reply in response.result:
            messages.append(reply)
            if isinstance(reply, AIMessage):
                name = reply.response_metadata.get("model_name") or name
                make_ids_distinct(reply)
                content = functools.partial(content_of, request, reply)
                await self._after_model(driver, began, str(name), content, **facts_of(reply))
                if self._rater:
                    await self._rate(driver, request, reply)
                messages += await self._answer_unusable_calls(driver, reply, tools)
                if not reply.tool_calls:
                    end_turn(self._current_run(), reply.text or None)
        end_turn(self._current_run(), response.structured_response)
        return replace(response, result=messages)

    def _begin_turn(self, request: ModelRequest[Any] | ToolCallRequest) -> None:
        asked = (it.text for it in reversed(_messages(request)) if isinstance(it, HumanMessage))
        thread = ensure_config().get("configurable", {}).get("thread_id")
        begin_turn(self._current_run(), thread, next(asked, None))

    def _asking(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """The request, with whatever the source of confidence needs of the model."""
        if self._source == "logprobs" and takes_logprobs(request.model):
            return request.override(model_settings=request.model_settings | {"logprobs": True})
        if self._source != "stated":
            return request
        schemas = schemas_of(request)
        tools = [
            tool.model_copy(update={"args_schema": sources.asking_to_state(schemas[tool.name])})
            if isinstance(tool, BaseTool)
            else tool
            for tool in request.tools
        ]
        messages = [as_stated(message, schemas) for message in request.messages]
        return request.override(tools=tools, messages=messages)

    async def _rate(self, driver: Driver, request: ModelRequest[Any], reply: AIMessage) -> None:
        assert self._rater
        schemas = schemas_of(request)
        ours = [call for call in reply.tool_calls if call["name"] in schemas]
        calls, asked = [*map(plain_call, ours)], functools.partial(content_of, request, None)
        run = self._current_run()
        if ratings := await self._rater.rate(run, driver, calls, asked, tokens_of(reply)):
            reply.response_metadata[KEPT_AS] = to_keep(calls, ratings)
        for call in ours if self._source == "stated" else ():
            field = sources.stated_field(schemas[call["name"]])
            call["args"] = {name: it for name, it in call["args"].items() if name != field}

    async def _rating(self, driver: Driver, request: ToolCallRequest) -> Rating:
        """In a graph of the application's own, the guard first sees a call here."""
        assert self._rater
        messages, call = _messages(request), request.tool_call
        said = [at for at, message in enumerate(messages) if isinstance(message, AIMessage)]
        reply, before = (messages[said[-1]], messages[: said[-1]]) if said else (None, messages)
        if kept := kept_rating(reply and reply.response_metadata, call["id"]):
            return kept
        if self._source == "stated":
            warn_of_no_confidence('the guard did not ask its model. Use confidence="evidence"')
            return Rating()
        offer = offer_of(request.tool)
        tools = [{"name": call["name"], "parameters": offer and offer.schema}]
        asked = functools.partial(
            Content, messages=[*map(recorded, convert_to_messages(before))], tools=tools
        )
        run, tokens = self._current_run(), reply and tokens_of(reply)
        return (await self._rater.rate(run, driver, [plain_call(call)], asked, tokens))[0]

    async def _answer_unusable_calls(
        self, driver: Driver, reply: AIMessage, tools: Mapping[str, BaseTool]
    ) -> list[ToolMessage]:
        """LangChain would end the run at broken JSON, and run a cut-off call as far as it got."""
        cut_off = facts_of(reply)["finish_reason"] in _CUT_OFF
        broken, reply.invalid_tool_calls = reply.invalid_tool_calls, []
        whole = [call for call in reply.tool_calls if cut_off and call["name"] in tools]
        # The graph goes back to the model only from tool calls, and skips those with an answer.
        reply.tool_calls += [
            ToolCall(name=str(call["name"]), args={}, id=call["id"], type="tool_call")
            for call in broken
        ]
        answers = []
        for call in (*whole, *broken):
            name = str(call["name"])
            asked = (name, call["args"], call["id"], offer_of(tools.get(name)))
            proposal = FrameworkProposal(self, driver, *asked, known=tools, parent=_traced_node())
            step = await (proposal.refuse_cut_off() if cut_off else proposal.perform())
            answers.append(_message(step))
        return answers

    async def _call(self, driver: Driver, request: ToolCallRequest, handler: Any) -> Any:
        call = request.tool_call
        self._begin_turn(request)
        rating = await self._rating(driver, request) if self._rater and request.tool else None

        async def propose() -> FrameworkProposal:
            known = [tool.name for tool in getattr(request.runtime, "tools", None) or ()]
            asked = (call["name"], call["args"], call["id"], offer_of(request.tool))
            proposal = FrameworkProposal(self, driver, *asked, known=known, parent=_traced_node())
            proposal.faults = _faults(request)
            await proposal.with_history()
            await proposal.rate(rating)
            return proposal

        proposal = await propose()
        # A shared node runs all its calls again, and hands each the answers meant for the others.
        resumes = proposal.resumes or (proposal.run_has_paused and _shares_a_node(request))
        if asked := await proposal.pending_request():
            # Answers are matched to interrupts by order, so this one is always taken.
            proposal.answer = _decision(request, interrupt(asked))
        while True:
            attempt = _ToolInvocation(proposal, lambda: handler(request))
            step = await proposal.perform(attempt.run if driver is BLOCKING else attempt.arun)
            hide_in_turn(proposal.call.run, proposal.call.redactor)
            if not proposal.needs_person(step):
                break
            answer = interrupt(proposal.request(step.approval_id))
            if not resumes:
                await proposal.drop_old_answer()
                break
            proposal = await propose()
            proposal.answer = _decision(request, answer)
        if proposal.stays_paused(step) or isinstance(attempt.result, ParentCommand):
            raise attempt.result
        if step.ok and request.tool and request.tool.return_direct:
            end_turn(proposal.call.run, step.value)
        return attempt.result if is_fresh(step) else _message(step)


class _ToolInvocation:
    """Runs the tool, keeps what the graph should get, and gives the guards its content."""

    def __init__(
        self, proposal: FrameworkProposal, execute: Callable[[], Any | Awaitable[Any]]
    ) -> None:
        self.result: Any = None
        self._proposal = proposal
        self._execute = execute

    def run(self) -> Any:
        with self._translated():
            self.result = self._execute()
        return self._content()

    async def arun(self) -> Any:
        with self._translated():
            self.result = await self._execute()
        return self._content()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        call = self._proposal.call
        watch = (
            _SingleStart(call.name, call.proposal.call_id) if self._proposal.starts_once else None
        )
        token = _single_start.set(watch)
        try:
            yield
        except GraphBubbleUp as signal:
            self.result = signal
            if not isinstance(signal, ParentCommand):  # A ParentCommand is a hand-off, not a pause.
                raise self._proposal.paused() from None
        except ToolException as error:
            raise reported_failure(self._proposal.tool, str(error)) from error
        finally:
            _single_start.reset(token)

    def _content(self) -> Any:
        update = getattr(self.result, "update", None)  # of a Command
        messages = update.get("messages") if isinstance(update, dict) else None
        message = messages[-1] if isinstance(messages, list) and messages else self.result
        if not isinstance(message, ToolMessage):
            return None
        if message.status == "error":
            raise reported_failure(self._proposal.tool, message.text)
        return message.content


class _SingleStart(BaseCallbackHandler):
    """Stops middleware that is inside the guard, such as a retry, from starting the tool again."""

    raise_error = run_inline = True

    def __init__(self, tool: str, call_id: str | None) -> None:
        self._call = (tool, call_id)
        self._started: UUID | None = None

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **more: Any
    ) -> None:
        if (serialized.get("name"), more.get("tool_call_id")) == self._call:
            if self._started:
                raise RuntimeError("The tool may have had its effect, so it was not run again.")
            self._started = run_id

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if run_id == self._started and isinstance(error, ToolFailure):
            self._started = None


_single_start: ContextVar[_SingleStart | None] = ContextVar("lusser_single_start", default=None)
register_configure_hook(_single_start, inheritable=False)


def _message(step: Step) -> ToolMessage:
    status = "success" if step.ok else "error"
    return ToolMessage(step.observation, name=step.tool, tool_call_id=step.call_id, status=status)


def _faults(request: ToolCallRequest) -> list[str]:
    """The tool's own validators, which LangChain runs too late to say that nothing happened."""
    model = request.tool.args_schema if request.tool else None
    if isinstance(model, type) and issubclass(model, BaseModel):
        try:
            model.model_validate(request.tool_call["args"])
        except ValidationError as error:
            return faults_of(error, ignoring="missing")  # Some arguments are injected later.
    return []


def _messages(request: ModelRequest[Any] | ToolCallRequest) -> list[Any]:
    state = request.state
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return found if isinstance(found, list) else []


def _shares_a_node(request: ToolCallRequest) -> bool:
    path = request.runtime.config.get("metadata", {}).get("langgraph_path") or [None]
    has_own_task = path[0] == "__pregel_push"
    last = next(reversed(_messages(request)), None)
    return not (has_own_task or len(getattr(last, "tool_calls", ())) == 1)


def _decision(request: ToolCallRequest, answer: Any) -> Decision | None:
    """The decision in a resume value. With None, the decision in the ledger applies."""
    # Calls that share a node race for its answers, so a yes might have been meant for another.
    if _shares_a_node(request):
        return None
    if isinstance(answer, bool):
        return Decision(answer)
    return answer if isinstance(answer, Decision) else None


def _traced_node() -> Context | None:
    """OpenInference never makes its spans current, so it has to be asked."""
    instrumentor = sys.modules.get("openinference.instrumentation.langchain")
    if instrumentor and instrumentor.LangChainInstrumentor().is_instrumented_by_opentelemetry:
        return set_span_in_context(span) if (span := instrumentor.get_current_span()) else None
    return None
