"""One task, or one turn of a conversation."""

import inspect
import json
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self, TypedDict

from opentelemetry.trace import TracerProvider

from lusser.budget import Budget
from lusser.context.call import Call, Proposal
from lusser.context.evidence import RunEvidence
from lusser.context.model_calls import record_model
from lusser.context.outcomes import outcome_of
from lusser.context.recorder import Recorder
from lusser.context.run import ExecutorSettings, RunContext
from lusser.context.state import RunState
from lusser.context.trial import joining
from lusser.errors import UsageError, checked_number
from lusser.execution import pipeline
from lusser.execution.concluding import conclude
from lusser.ledger import Database
from lusser.policy import Principal, as_principal
from lusser.policy import names as several
from lusser.rules import scores
from lusser.runtime.drivers import AWAITING, BLOCKING, on_event_loop, run_blocking
from lusser.runtime.pacing import yield_to_loop
from lusser.runtime.scope import Scope
from lusser.steps import Step
from lusser.telemetry.messages import read_messages
from lusser.telemetry.span_proxy import CurrentRunSpan
from lusser.telemetry.transcript import ModelContent
from lusser.tools import Style
from lusser.util import clock

Given = Mapping[str, Any] | str | None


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
    """Made by `Executor.run` or `lusser.run`, and used in `with` or `async with`.

    `call`, `acall` and `record` work from any thread, and parallel calls are safe.
    """

    def __init__(
        self,
        executor: ExecutorSettings,
        ledger: Database | None,
        tracer_provider: TracerProvider | None,
        /,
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
        state = RunState(
            _text(run_id),
            as_principal(principal),
            budget,
            ledger,
            agent=self.agent,
            task=_text(task),
            version=_text(version),
            conversation=_text(conversation),
            expected_tools=None if expected_tools is None else [*several(expected_tools)],
        )
        recorder = Recorder(state, tracer_provider, executor.tools, input, dict(attributes or {}))
        evidence = _first_evidence(executor, input) if executor.confidence else None
        own = RunContext(self.agent, executor, state, recorder, executor.tools, evidence)
        self._context = joining(own)
        self.run_id = self._context.state.run_id

    def call(
        self,
        tool: str,
        arguments: Given = None,
        *,
        confidence: float | None = None,
        call_id: str | None = None,
    ) -> Step:
        """Put a model's proposal through the guards. Raises only `RunStopped`.

        `arguments` is a mapping or the model's JSON text. A `confidence` from 0 to 1 replaces the
        one that the executor would give. The tool may be sync or async. A sync tool runs in the
        caller's thread unless it has a `timeout`.
        """
        call = Call(self._context, BLOCKING, Proposal(tool, arguments, confidence, call_id))
        return run_blocking(pipeline.perform(call))

    async def acall(
        self,
        tool: str,
        arguments: Given = None,
        *,
        confidence: float | None = None,
        call_id: str | None = None,
    ) -> Step:
        """As `call`, without blocking the event loop.

        A sync tool runs in another thread, with the caller's context variables. If a quick tool
        must stay in the event loop's thread, as for an `sqlite3` connection, make it `async def`.
        """
        call = Call(self._context, AWAITING, Proposal(tool, arguments, confidence, call_id))
        return await pipeline.perform(call)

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
        self._context.state.require_entered()
        latency_ms = checked_number("latency_ms", latency_ms)
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                arguments = json.loads(arguments)
        ended_ns, given = clock.now_ns(), {} if arguments is None else arguments
        started_ns = ended_ns - round((latency_ms or 0) * 1e6)
        proposal = Proposal(tool, given, confidence, started_ns=started_ns)
        call = run_blocking(pipeline.begin_unguarded(self._context, BLOCKING, proposal))
        outcome, timed = outcome_of(result, failure), latency_ms is not None
        return run_blocking(conclude(call, outcome, BLOCKING, ended_ns=ended_ns, timed=timed))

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
        """Note a model request, and charge it to the budget. A spent budget stops the next call.

        `input_tokens` includes cached ones, and `cache_write_tokens` includes those kept for an
        hour. `messages`, `instructions` and `tools` are what the model was sent. `answer` is its
        text, its message, or a list of messages. They may have the shapes of OpenAI's chat
        completions or Responses API, of Anthropic's messages, or of OpenTelemetry's conventions.

        Pass the whole conversation each time, as the run redacts each message only once. A
        conversation over `max_content_bytes` loses its oldest messages after the first.
        """
        if evidence := self._context.evidence:
            evidence.read(
                [*read_messages(instructions, "system"), *read_messages(messages, "user")]
            )
        record_model(
            self._context,
            model,
            ModelContent(messages, instructions, tools, answer),
            latency_ms=latency_ms,
            error=error,
            provider=provider,
            finish_reason=finish_reason,
            cost_usd=cost_usd,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            cache_write_1h_tokens=cache_write_1h_tokens,
        )

    def score(
        self,
        name: str,
        value: float | bool | str,
        *,
        comment: str | None = None,
        step: int | None = None,
    ) -> None:
        """Note a measurement of the run, or of the step with that number. It changes no outcome.

        It also works after the run's `with` block has ended.
        """
        context = self._context
        if not context.state.entered:
            context.state.require_entered()
        name, value = scores.checked_name(name), scores.checked_value(value)
        step = scores.checked_step(step)
        context.recorder.score(name, value, comment, step, context.span_parent())

    def finish(self, *, success: bool | None = None, output: Any = None) -> None:
        """End the run for good. `success` is the application's verdict on the task.

        On an event loop it does not wait for the ledger. Leaving the run does. Without `success`,
        the run is not verified.
        """
        run_blocking(self._context.finish(BLOCKING, _verdict(success), output))

    async def afinish(self, *, success: bool | None = None, output: Any = None) -> None:
        """As `finish`, and waits for the ledger without blocking the event loop."""
        await self._context.finish(AWAITING, _verdict(success), output)

    def summary(self) -> dict[str, Any]:
        return self._context.summary()

    def definitions(self, style: Style = "openai") -> list[dict[str, Any]]:
        """The tools that this run's principal may call, as a model is told of them."""
        return [tool.definition(style) for tool in self._context.permitted_tools().values()]

    def __enter__(self) -> Self:
        if self._context.state.named and on_event_loop():
            told = "A run with a run_id waits for the ledger, and `with` holds up the event loop."
            warnings.warn(f"{told} Use `async with`.", RuntimeWarning, stacklevel=2)
        run_blocking(self._context.open(BLOCKING))
        return self._make_current()

    async def __aenter__(self) -> Self:
        await yield_to_loop()
        await self._context.open(AWAITING)
        return self._make_current()

    def __exit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        self._restore_current()
        run_blocking(self._context.close(BLOCKING, error))

    async def __aexit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        self._restore_current()
        # A coroutine that is being collected may not await.
        await self._context.close(BLOCKING if isinstance(error, GeneratorExit) else AWAITING, error)

    def _make_current(self) -> Self:
        self._current_span = CurrentRunSpan(self._context.recorder.span)
        self._scope = Scope(self._context, self._current_span).__enter__()
        return self

    def _restore_current(self) -> None:
        self._current_span.close()
        self._scope.__exit__()
        del self._scope  # It may refer to enclosing runs, which must not be kept alive.


def context_of(run: Run) -> RunContext:
    """For the rest of the package, which works on the context and never on the `Run`."""
    return run._context


def _first_evidence(executor: ExecutorSettings, input: Any) -> RunEvidence:
    evidence = RunEvidence(executor.tools)
    evidence.hear("system", [tool._schema.json for tool in executor.tools.values()])
    if isinstance(input, list) and all(isinstance(it, Mapping) and "role" in it for it in input):
        evidence.read(read_messages(input, "user"))
    else:
        evidence.hear("user", input)
    return evidence


def _verdict(success: bool | None) -> bool | None:
    if isinstance(success, str) or inspect.isawaitable(success):  # "no" would count as true.
        raise UsageError(f"success is a {type(success).__name__}. Give True, False or None.")
    return None if success is None else bool(success)


def _text(value: object) -> str | None:
    return None if value is None else str(value)
