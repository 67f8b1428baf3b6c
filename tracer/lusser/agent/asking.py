"""Requests to a model: each is recorded and charged, and retried within the budget."""

from dataclasses import dataclass, replace
from itertools import count
from typing import NoReturn
from uuid import uuid4

from lusser.agent import transcripts
from lusser.agent.errors import ModelError, classify, permanent_error, retry_after
from lusser.agent.models import Model
from lusser.agent.replies import Message, Reply, ToolCall, as_message
from lusser.budget import exceeds
from lusser.context.model_calls import TOKEN_KINDS, record_model
from lusser.context.run import RunContext
from lusser.errors import RunStopped
from lusser.execution.attempts import backoff
from lusser.guards.budget import limit_reached
from lusser.rules import conventions as names
from lusser.runtime.drivers import Driver, pause
from lusser.telemetry.transcript import ModelContent
from lusser.util import clock
from lusser.util.values import describe_error

MOST_ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 60.0  # the longest Retry-After that is obeyed
MOST_CONTINUATIONS = 10  # requests after the first, in a turn that the server keeps pausing
# Anthropic's models would end the turn again if they were only sent the same request.
_GO_ON = {"role": "user", "content": "Please continue."}
_REFUSALS = ("refusal", "content_filter")


@dataclass
class ModelRequests:
    model: Model
    run: RunContext
    driver: Driver
    logprobs: bool

    async def ask(
        self, messages: list[Message], tools: list[Message]
    ) -> tuple[Reply, list[Message]]:
        """A reply with calls or a whole answer, and the messages that it took to get there."""
        added: list[Message] = []
        for _ in range(1 + MOST_CONTINUATIONS):
            reply = await self._with_retries(messages + added, tools)
            if _is_paused(reply):
                added.append(as_message(reply))
            elif _is_empty(reply):
                added.append(dict(_GO_ON))
            else:
                return reply, added
        error = permanent_error(
            "cut_off", "the server kept pausing the turn", "Give it a smaller task."
        )
        error.run_id = self.run.state.run_id
        raise error

    async def _with_retries(self, messages: list[Message], tools: list[Message]) -> Reply:
        state = self.run.state
        for attempt in count(1):
            await self.obey_budget(turns_ahead=1)
            answer = await self._once(messages, tools)
            if isinstance(answer, Reply):
                break
            await self.obey_budget()
            wait = max(backoff(attempt, FIRST_BACKOFF_SECONDS), retry_after(answer.__cause__))
            too_long = wait > min(LONGEST_WAIT_SECONDS, self.run.state.nearest_deadline())
            if not answer._retryable or attempt == MOST_ATTEMPTS or too_long:
                answer.run_id = self.run.state.run_id
                raise answer
            spent = await state.charge(self.driver, {"retries": 1})
            if exceeds(spent["retries"], state.budget.max_retries):
                await self._stop("max_retries")
            await pause(self.driver, wait)
        assert isinstance(answer, Reply)
        return answer

    async def obey_budget(self, turns_ahead: int = 0) -> None:
        state = self.run.state
        spent = state.spent | {"turns": state.spent["turns"] + turns_ahead}
        out_of_time = "timeout" if self.run.state.nearest_deadline() <= 0 else None
        if reason := state.ended or limit_reached(state, spent) or out_of_time:
            await self._stop(reason)

    async def _stop(self, reason: str) -> NoReturn:
        await self.run.state.end(self.driver, reason)
        raise RunStopped(reason)

    async def _once(self, messages: list[Message], tools: list[Message]) -> Reply | ModelError:
        run, started = self.run, clock.monotonic()
        try:
            left = run.state.nearest_deadline
            reply = await self.model._ask(self.driver, messages, tools, self.logprobs, left)
            reply = replace(reply, calls=_with_ids(reply, messages))
            error = _fault_in(reply, messages)
        except Exception as raised:
            said = f"{type(raised).__name__}: {describe_error(raised)}"
            detail = transcripts.redactor_for(run, messages).preview(said, 300)
            reply, error = Reply(), ModelError(classify(raised, said), detail)
            error.__cause__ = raised
        usual = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
        answer = as_message(reply) if reply.text or reply.calls else None
        record_model(
            run,
            self.model.name,
            ModelContent(messages, tools=tools, answer=answer),
            latency_ms=(clock.monotonic() - started) * 1000,
            ended_ns=clock.now_ns(),  # or the span would slip by as long as recording takes
            error=error and str(error),
            provider=self.model._provider,
            finish_reason=None if error and error.__cause__ else reply._finish_reason or usual,
            more={names.ERROR_TYPE: error and error.kind, names.RESPONSE_ID: reply._id},
            **{kind: getattr(reply, kind) for kind in TOKEN_KINDS},
        )
        await run.state.saved(self.driver)
        return error or reply


def _is_paused(reply: Reply) -> bool:
    return reply._finish_reason == "pause_turn" and not reply.calls


def _is_empty(reply: Reply) -> bool:
    return not reply.calls and not (reply.text or "").strip()


def _fault_in(reply: Reply, messages: list[Message]) -> ModelError | None:
    """The error in a reply, if any. Cut-off calls are not one: the model repairs them."""
    if reply._finish_reason in _REFUSALS:
        return ModelError("refused")
    if reply._finish_reason == "model_context_window_exceeded":
        return ModelError("context_length", "its answer filled the context window")
    if reply.calls or _is_paused(reply):
        return None
    if reply.cut_off:
        return ModelError("cut_off")
    if not _is_empty(reply):
        return None
    if reply._finish_reason != "end_turn":
        return ModelError("empty")
    if messages[-1] != _GO_ON:
        return None
    advice = "Tell it in the instructions to answer once its tools are done."
    return permanent_error("empty", "it stayed silent when asked to continue", advice)


def _with_ids(reply: Reply, earlier: list[Message]) -> list[ToolCall]:
    """Some servers give no ids, or the same ones in every turn."""
    taken = {call["id"] for message in earlier for call in message.get("tool_calls") or ()}
    calls = []
    for call in reply.calls:
        id = call.id if call.id and call.id not in taken else uuid4().hex[:9]
        taken.add(id)
        calls.append(replace(call, id=id))
    return calls
