"""One task, or one turn of a conversation."""

from __future__ import annotations

import asyncio
import inspect
import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypedDict

from lusser.budget import Budget
from lusser.context.call import Call
from lusser.context.outcomes import outcome_of
from lusser.context.recorder import Recorder
from lusser.context.state import FINISHED, RunState
from lusser.context.waiting import wait_after
from lusser.errors import RunStopped, UsageError, checked_number
from lusser.execution import pipeline
from lusser.execution.concluding import conclude
from lusser.guards import budget as hard_stops
from lusser.policy import Principal, as_principal
from lusser.policy import names as several
from lusser.rules import conventions as names
from lusser.runtime.callbacks import notify
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.runtime.pacing import take_turn
from lusser.runtime.scope import Scope
from lusser.steps import Step
from lusser.telemetry.span_proxy import CurrentRunSpan
from lusser.telemetry.transcript import ModelContent
from lusser.tools import Style
from lusser.util import clock

if TYPE_CHECKING:
    from lusser.executor import Executor

Given = Mapping[str, Any] | str | None
TOKEN_KINDS = {
    "input_tokens": names.INPUT_TOKENS,
    "output_tokens": names.OUTPUT_TOKENS,
    "cache_read_tokens": names.CACHE_READ_TOKENS,
    "cache_write_tokens": names.CACHE_WRITE_TOKENS,
    "cache_write_1h_tokens": names.CACHE_WRITE_1H_TOKENS,
}


class RunOptions(TypedDict, total=False):
    run_id: str | None
    task: str | None
    version: str | None
    conversation: str | None
    input: Any
    expected_tools: Iterable[str] | None
    attributes: Mapping[str, Any] | None
    principal: Principal | str | None
    budget: Budget | None


class Run:
    """Made by `Executor.run` or `lusser.run`, and used in `with` or `async with`."""

    def __init__(
        self,
        executor: Executor,
        agent: str,
        *,
        run_id: str | None = None,
        task: str | None = None,
        version: str | None = None,
        conversation: str | None = None,
        input: Any = None,
        expected_tools: Iterable[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
        principal: Principal | str | None = None,
        budget: Budget | None = None,
    ) -> None:
        if run_id is not None and not str(run_id).strip():
            raise UsageError("run_id is empty. Give an id, or leave it out to have one made.")
        if not isinstance(budget, Budget | None):
            raise UsageError("budget is not a Budget. Wrap the limits in lusser.Budget(...).")
        self.agent = str(agent)
        self._executor = executor
        self._state = RunState(
            _text(run_id),
            as_principal(principal),
            budget,
            executor._ledger,
            agent=self.agent,
            task=_text(task),
            version=_text(version),
            conversation=_text(conversation),
            expected_tools=None if expected_tools is None else [*several(expected_tools)],
        )
        self.run_id = self._state.run_id
        self._recorder = Recorder(self._state, executor._tracer_provider, executor.tools)
        self._input, self._attributes = input, dict(attributes or {})
        self._entered = self._left = False
        self._how_it_ended: dict[str, str | None] = {}

    def call(
        self,
        tool: str,
        arguments: Given = None,
        *,
        confidence: float | None = None,
        call_id: str | None = None,
    ) -> Step:
        """Put a model's proposal through the guards. Raises only `RunStopped`."""
        call = Call(self, BLOCKING, tool, arguments, confidence, call_id)
        return run_blocking(pipeline.perform(call))

    async def acall(
        self,
        tool: str,
        arguments: Given = None,
        *,
        confidence: float | None = None,
        call_id: str | None = None,
    ) -> Step:
        """As `call`, without blocking the event loop."""
        return await pipeline.perform(Call(self, AWAITING, tool, arguments, confidence, call_id))

    def record(
        self,
        tool: str,
        arguments: Given = None,
        result: Any = None,
        *,
        latency_ms: float | None = None,
        confidence: float | None = None,
        failure: str | BaseException | None = None,
    ) -> Step:
        """Note a step that ran elsewhere. `failure` is a kind, a message or an exception."""
        self._require_entered()
        latency_ms = checked_number("latency_ms", latency_ms)
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        call = Call(self, BLOCKING, tool, {} if arguments is None else arguments, confidence)
        if known := self._executor.tools.get(call.name):
            call.tool, call.known, call.sensitive = known, True, known.sensitive
        call.attempts, call.ended_ns = 1, call.started_ns
        call.started_ns -= round((latency_ms or 0) * 1e6)
        run_blocking(pipeline.begin_unguarded(call))
        outcome = outcome_of(result, failure)
        return run_blocking(conclude(call, outcome, timed=latency_ms is not None))

    def record_model(
        self,
        model: str,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        latency_ms: float | None = None,
        error: str | BaseException | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        provider: str | None = None,
        finish_reason: str | None = None,
        cost_usd: float | None = None,
        messages: Any = None,
        instructions: Any = None,
        tools: Any = None,
        answer: Any = None,
    ) -> None:
        """Note a model request, and charge it to the budget. Input tokens include cached ones.

        `messages`, `instructions` and `tools` are what the model was sent, in OpenAI's or
        Anthropic's shape. `answer` is its text, its message, or a list of messages.
        """
        counts = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cache_write_1h_tokens": cache_write_1h_tokens,
        }
        content = ModelContent(messages, instructions, tools, answer)
        self._record_model(
            model, counts, content, latency_ms, error, provider, finish_reason, cost_usd
        )

    def _record_model(
        self,
        model: str,
        counts: Mapping[str, int | None],
        content: ModelContent,
        latency_ms: float | None = None,
        error: str | BaseException | None = None,
        provider: str | None = None,
        finish_reason: str | None = None,
        cost_usd: float | None = None,
        more: Mapping[str, Any] | None = None,
        ended_ns: int | None = None,
    ) -> None:
        self._require_entered()
        latency_ms = checked_number("latency_ms", latency_ms)
        tokens = {kind: _count(kind, counts.get(kind)) for kind in TOKEN_KINDS}
        attributes = {attribute: tokens[kind] for kind, attribute in TOKEN_KINDS.items()} | {
            names.PROVIDER: provider,
            names.FINISH_REASONS: None if finish_reason is None else [str(finish_reason)],
            names.COST: checked_number("cost_usd", cost_usd),
            **(more or {}),
        }
        ended_ns = ended_ns or clock.now_ns()
        self._recorder.model_call(model, attributes, latency_ms, error, content, ended_ns)
        self._state.stopwatch.wake(busy_for=(latency_ms or 0) / 1000)
        hard_stops.charge_model(self._state, model, provider, tokens, cost_usd, error is not None)
        run_blocking(self._state.saved(BLOCKING))

    def finish(self, *, success: bool | None = None, output: Any = None) -> None:
        """End the run for good. `success` is the application's verdict on the task.

        On an event loop it does not wait for the ledger. Leaving the run does.
        """
        run_blocking(self._finish(BLOCKING, success, output))

    async def afinish(self, *, success: bool | None = None, output: Any = None) -> None:
        """As `finish`, and waits for the ledger without blocking the event loop."""
        await self._finish(AWAITING, success, output)

    async def _finish(self, driver: Driver, success: bool | None, output: Any) -> None:
        if isinstance(success, str) or inspect.isawaitable(success):  # Even "no" would be true.
            raise UsageError(f"success is a {type(success).__name__}. Give True, False or None.")
        # A run that was left waiting needs a new span to say that it waits no more.
        ends_wait = self._how_it_ended.get("ending") == "waiting"
        if ends_wait:
            self._recorder.start_run(self.agent, self._input, self._attributes)
        self._recorder.note_finish(None if success is None else bool(success), output)
        if ends_wait:
            self._how_it_ended = {"ending": "completed", "reason": None}
            self._recorder.end_run("completed", None, None, None)
        self._state.memory.fail_waiting_steps()
        await self._state.update(driver, self._state.end, FINISHED)
        if self._left:
            await driver.block(self._recorder.flush)

    def summary(self) -> dict[str, Any]:
        flagged = self._state.memory.flagged()
        return {
            "run_id": self.run_id,
            "total_steps": self._state.spent["steps"],
            "total_latency_ms": self._state.memory.total_latency_ms(),
            "flagged_steps": len(flagged),
            "flagged_details": flagged,
        }

    def definitions(self, style: Style = "openai") -> list[dict[str, Any]]:
        """The tools that this run's principal may call, as a model is told of them."""
        return self._executor.definitions(style, principal=self._state.principal)

    def __enter__(self) -> Self:
        run_blocking(self._open(BLOCKING))
        return self._make_current()

    async def __aenter__(self) -> Self:
        await take_turn()
        await self._open(AWAITING)
        return self._make_current()

    def __exit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        self._restore_current()
        run_blocking(self._close(BLOCKING, error))

    async def __aexit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        self._restore_current()
        # A coroutine that is being collected may not await.
        await self._close(BLOCKING if isinstance(error, GeneratorExit) else AWAITING, error)

    async def _open(self, driver: Driver) -> None:
        """With `_close`, for an adapter that cannot hold a `with` block."""
        if self._entered:
            raise UsageError("A run is entered once. To resume it, start a run with its run_id.")
        self._entered = True
        await self._state.begin(driver)
        self._recorder.start_run(self.agent, self._input, self._attributes)

    async def _close(self, driver: Driver, error: BaseException | None) -> None:
        if not self._left:
            self._left = True
            try:
                await self._state.leave(driver, wait_after(error))
            finally:
                await driver.block(self._end_and_flush, error)
            await notify(driver, self._executor.on_run_end, self.summary() | self._how_it_ended)

    def _end_and_flush(self, error: BaseException | None) -> None:
        waits_until = self._state.waits_until()
        ending, reason = self._ending(error, waits_until is not None)
        self._how_it_ended = {"ending": ending, "reason": reason}
        if ending in ("completed", "stopped"):
            self._state.memory.fail_waiting_steps()
        expires_at = waits_until if ending == "waiting" and waits_until != math.inf else None
        self._recorder.end_run(ending, reason, expires_at, error if ending == "failed" else None)
        self._recorder.flush()

    def _ending(self, error: BaseException | None, waits: bool) -> tuple[str, str | None]:
        ended = self._state.ended
        if ended not in (None, FINISHED):
            return "stopped", ended
        if isinstance(error, asyncio.CancelledError | GeneratorExit | KeyboardInterrupt):
            return ("completed", None) if ended else ("cancelled", type(error).__name__)
        clean_exit = isinstance(error, SystemExit) and not error.code
        if error and not clean_exit and not (ended and isinstance(error, RunStopped)):
            return "failed", type(error).__name__
        return ("waiting" if waits and not ended else "completed"), None

    def _make_current(self) -> Self:
        self._current_span = CurrentRunSpan(self._recorder.span)
        self._scope = Scope(self, self._current_span).__enter__()
        return self

    def _restore_current(self) -> None:
        self._current_span.close()
        self._scope.__exit__()
        del self._scope  # It points back here, and cycles make the garbage collector pause.

    def _require_entered(self) -> None:
        if self._left or not self._entered:
            raise UsageError("This run is not open. Use it inside its `with` block.")


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _count(name: str, value: int | None) -> int | None:
    number = checked_number(name, value, most=2**53)
    return None if number is None else int(number)
