"""Requests to a model: each is recorded and charged, and retried within the budget."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NoReturn
from uuid import uuid4

from lusser import clock
from lusser import conventions as names
from lusser.agent import transcripts
from lusser.agent.errors import ModelError, classify, may_pass, retry_after
from lusser.agent.models import Model
from lusser.agent.replies import Message, Reply, ToolCall, as_message
from lusser.budget import exceeds
from lusser.calls.drivers import Driver, pause
from lusser.calls.scope import time_left
from lusser.failures import RunStopped
from lusser.guards.budget import limit_reached
from lusser.pipeline.attempts import backoff
from lusser.runs import TOKEN_KINDS, Run
from lusser.telemetry.transcript import ModelContent
from lusser.values import describe_error

MOST_ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 60.0  # that a server may ask for
_REFUSALS = ("refusal", "content_filter")


@dataclass
class Asker:
    model: Model
    run: Run
    driver: Driver
    logprobs: bool

    async def ask(self, messages: list[Message], tools: list[Message]) -> Reply:
        """A reply with calls, or a whole answer."""
        state = self.run._state
        for attempt in count(1):
            await self.obey_budget(turns_ahead=1)
            answer = await self._once(messages, tools)
            if isinstance(answer, Reply):
                break
            await self.obey_budget()
            wait = max(backoff(attempt, FIRST_BACKOFF_SECONDS), retry_after(answer.__cause__))
            too_long = wait > min(LONGEST_WAIT_SECONDS, time_left(self.run))
            if not may_pass(answer) or attempt == MOST_ATTEMPTS or too_long:
                answer.run_id = self.run.run_id
                raise answer
            spent = await state.charge(self.driver, {"retries": 1})
            if exceeds(spent["retries"], state.budget.max_retries):
                await self._stop("max_retries")
            await pause(self.driver, wait)
        assert isinstance(answer, Reply)
        return answer

    async def obey_budget(self, turns_ahead: int = 0) -> None:
        state = self.run._state
        spent = state.spent | {"turns": state.spent["turns"] + turns_ahead}
        out_of_time = "timeout" if time_left(self.run) <= 0 else None
        if reason := state.ended or limit_reached(state, spent) or out_of_time:
            await self._stop(reason)

    async def _stop(self, reason: str) -> NoReturn:
        await self.run._state.update(self.driver, self.run._state.end, reason)
        raise RunStopped(reason)

    async def _once(self, messages: list[Message], tools: list[Message]) -> Reply | ModelError:
        run, started = self.run, clock.monotonic()
        try:
            left = partial(time_left, run)
            reply = await self.model._ask(self.driver, messages, tools, self.logprobs, left)
            reply = replace(reply, calls=_with_ids(reply, messages))
            error = _fault_in(reply)
        except Exception as raised:
            said = f"{type(raised).__name__}: {describe_error(raised)}"
            detail = transcripts.redactor_for(run, messages).preview(said, 300)
            reply, error = Reply(), ModelError(classify(raised, said), detail)
            error.__cause__ = raised
        usual = "length" if reply.cut_off else "tool_calls" if reply.calls else "stop"
        answer = as_message(reply) if reply.text or reply.calls else None
        record = partial(
            run._record_model,
            self.model.name,
            {kind: getattr(reply, kind) for kind in TOKEN_KINDS},
            ModelContent(messages, tools=tools, answer=answer),
            latency_ms=(clock.monotonic() - started) * 1000,
            ended_ns=clock.now_ns(),  # or the span would slip by as long as recording takes
            error=error and str(error),
            finish_reason=None if error and error.__cause__ else reply._finish_reason or usual,
            more={names.ERROR_TYPE: error and error.kind, names.RESPONSE_ID: reply._id},
        )
        await run._state.update(self.driver, record)
        return error or reply


def _fault_in(reply: Reply) -> ModelError | None:
    """Calls that were cut off are no fault of the request: they go back to be repaired."""
    if reply._finish_reason in _REFUSALS:
        return ModelError("refused")
    if reply.calls:
        return None
    if reply.cut_off:
        return ModelError("cut_off")
    return None if (reply.text or "").strip() else ModelError("empty")


def _with_ids(reply: Reply, earlier: list[Message]) -> list[ToolCall]:
    """Some servers give no ids, or the same ones in every turn."""
    taken = {call["id"] for message in earlier for call in message.get("tool_calls") or ()}
    calls = []
    for call in reply.calls:
        id = call.id if call.id and call.id not in taken else uuid4().hex[:9]
        taken.add(id)
        calls.append(replace(call, id=id))
    return calls
