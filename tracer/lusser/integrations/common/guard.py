"""What every framework's `Guard` has in common: its settings, its runs, and these rules.

- Arguments must fit the tool's schema as they are, so "5" is not an integer. A part of a schema
  that is not valid JSON Schema draws a warning, and is not checked.
- At a limit of the budget, the framework's own entry point raises `RunStopped`.
- When a call is replayed, the model gets a short note in place of a picture or a file.
- A no stands, from the framework or from the ledger. If the framework drops a pause, the request
  stays open, and the model can ask for that call again.
- A tool that pauses by itself starts again from the top on resuming. So its outcome is unknown if
  it is irreversible, has a key, or ran on an approval and is not safe to retry. Any other tool runs
  again, as the same step.
- Evidence is read from the messages that the model is sent, so it misses what you trim from them. A
  confidence function gets messages in the shape of OpenAI's chat completions.
"""

import difflib
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

from opentelemetry.trace import TracerProvider

from lusser.approvals import Approval
from lusser.arguments.schemas import passwords
from lusser.arguments.tolerance import checkable
from lusser.context.model_calls import record_model
from lusser.context.run import RunContext, current_run, enclosing_runs
from lusser.errors import ToolDesignWarning, ToolFailure, UsageError
from lusser.executor import Executor
from lusser.guards import budget
from lusser.integrations.common.rating import Rater, Source
from lusser.ledger import Location
from lusser.policy import Policy, checked_policy, names
from lusser.runs import Run, RunOptions
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import Driver
from lusser.settings import records_content
from lusser.steps import Step
from lusser.telemetry.transcript import ModelContent
from lusser.tools import Options, Tool

Rules = Mapping[str, Options]
_MISSPELLING = 0.85  # how alike two names must be


class GuardSettings(TypedDict, total=False):
    approver: Callable[[Approval], Any] | None
    confidence_threshold: float
    ledger: Location
    tracer_provider: TracerProvider | None
    on_step: Callable[[Step], Any] | None
    on_run_end: Callable[[dict[str, Any]], Any] | None
    on_request: Callable[[Approval], Any] | None
    on_decision: Callable[[Approval], Any] | None


@dataclass(frozen=True)
class FrameworkTool:
    """A framework's tool, and the rules that the framework has for it."""

    schema: Mapping[str, Any]
    options: Options = field(default_factory=Options)


class Content(TypedDict, total=False):
    """What a model was sent and what it answered, as `Run.record_model` takes them."""

    messages: Any
    instructions: Any
    tools: Iterable[Mapping[str, Any]]  # each with its schema as "parameters", if it has one
    answer: Any


class BaseGuard:
    def __init__(
        self,
        rules: Rules | None = None,
        *,
        policy: Policy | None = None,
        confidence: Source | None = None,
        **settings: Unpack[GuardSettings],
    ) -> None:
        """`rules` gives tools, by name, the options of `lusser.tool`.

        `confidence` is a source, as `lusser.agent.Agent` takes it. The rest is as `Executor`.
        """
        self._rules = checked_rules(rules)
        self._ruled = {name: Tool(not_run, name=name, **it) for name, it in self._rules.items()}
        self._rater = None if confidence is None else Rater(confidence, self._ruled)
        self._source = self._rater.name if self._rater else None
        self._unseen = set(self._rules)
        # A framework says which tools there are only as it runs, so each call brings its own.
        self._executor = Executor(**settings)
        self._executor.policy = checked_policy(policy)
        self.approvals = self._executor.approvals
        for name, options in self._rules.items():
            if options.get("approve_low_confidence") and not self._rater:
                told = (
                    f"The rule approve_low_confidence of {name!r} can never apply, because this "
                    'guard has no source of confidence. Give it one, such as confidence="evidence".'
                )
                warnings.warn(told, ToolDesignWarning, stacklevel=2)

    def run(self, agent: str, **options: Unpack[RunOptions]) -> Run:
        """The `with` block to run the framework in. Give a paused run's `run_id` to resume it."""
        return self._executor.run(agent, **options)

    def _tool(self, name: str, offer: FrameworkTool) -> Tool:
        options = offer.options | self._rules.get(name, Options())
        try:
            return foreign_tool(name, "", offer.schema, not_run, options)
        except UsageError as error:  # The framework would run the tool, so its rules must apply.
            told = f"Arguments are not checked. {error}"
            warnings.warn(told, ToolDesignWarning, stacklevel=1)
        secret = (*names(options.get("sensitive", ())), *passwords(offer.schema))
        return Tool.from_schema(name, "", {}, not_run, **options | {"sensitive": secret})

    def _current_run(self) -> RunContext:
        for run in enclosing_runs():
            if run.executor is self._executor:
                return run
        raise UsageError(
            "This agent is guarded. Run it inside `with guard.run(name):`, "
            "or `async with` in async code."
        )

    async def _before_model(self, driver: Driver, tools: Collection[str]) -> float:
        """Check the budget before a model request. Returns the start time for `_after_model`."""
        self._warn_of_misspelling(tools)
        state = self._current_run().state
        if reason := budget.limit_reached(state, state.spent):
            await state.end(driver, reason)
        state.require_not_ended()
        return time.perf_counter()

    async def _after_model(
        self, driver: Driver, began: float, model: str, content: Callable[[], Content], **facts: Any
    ) -> None:
        run, latency_ms = self._current_run(), (time.perf_counter() - began) * 1000
        recorded = ModelContent(**self._recorded(run, content))
        record_model(run, model, recorded, latency_ms=latency_ms, **facts)
        await run.state.saved(driver)

    def _recorded(self, run: RunContext, read: Callable[[], Content]) -> Content:
        """Messages repeat the arguments of calls, so the recorder must know the secret ones."""
        if not records_content():
            return {}
        try:
            content, secret = read(), run.recorder.sensitive
            secret.update(*(names(rule.get("sensitive", ())) for rule in self._rules.values()))
            secret.update(*(passwords(tool.get("parameters")) for tool in content.get("tools", ())))
        except Exception as error:
            log_failure("The messages of a model call were not recorded", error)
            return {}
        return content

    def _check_unguardable(self, name: str) -> None:
        """No hook can stop this tool, so a rule for it is an error, and a policy a warning."""
        if name in self._rules:
            raise UsageError(
                f"Tool {name!r} is not a function tool, so its rules cannot be enforced. "
                "Make it one, or remove its rules."
            )
        replay = (run := current_run()) and run.state.replay
        if replay and name not in replay.live:
            raise UsageError(
                f"Tool {name!r} is not a function tool, so a case cannot keep it from running. "
                "Leave it out of the agent, or list it in live= if it is harmless."
            )
        if self._executor.policy:
            told = f"The policy does not cover {name!r}. Make it a function tool."
            warnings.warn(told, ToolDesignWarning, stacklevel=1)

    def _warn_of_misspelling(self, tools: Collection[str]) -> None:
        """Warns only of similar names, as a rule for an absent tool may be another agent's."""
        self._unseen = self._unseen - set(tools)
        unruled = [name for name in tools if name not in self._rules]
        for name in self._unseen:
            for near in difflib.get_close_matches(name, unruled, 1, _MISSPELLING):
                told = f"There are rules for {name!r} and none for {near!r}. Check the spelling."
                warnings.warn(told, ToolDesignWarning, stacklevel=1)


def checked_rules(rules: Rules | None) -> dict[str, Options]:
    if not isinstance(rules, Mapping | None) or not all(
        isinstance(options, Mapping) for options in (rules or {}).values()
    ):
        raise UsageError('Give the rules by tool name, as in {"refund": {"irreversible": True}}.')
    for name, options in (rules or {}).items():
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise UsageError(
                f"Tool {name!r} has no option {unknown[0]!r}. Use those of `lusser.tool`."
            )
        Tool(not_run, name=name, **options)  # to refuse bad values now
    return dict(rules or {})


def foreign_tool(
    name: str,
    description: str,
    schema: Mapping[str, Any],
    handler: Callable[..., Any],
    options: Options,
) -> Tool:
    """A tool from other software. If its schema has errors, the valid parts are checked."""
    try:
        tool = Tool.from_schema(name, description, schema, handler, **options)
    except UsageError:
        usable, faults = checkable(schema)
        tool = Tool.from_schema(name, description, usable, handler, **options)
        for fault in faults:
            told = (
                f"Part of the schema of tool {name!r} is not checked: {fault}. Correct that part."
            )
            warnings.warn(told, ToolDesignWarning, stacklevel=1)
    tool._schema.allows_unicode = True  # That software may be written in Python.
    return tool


def not_run(**arguments: Any) -> None:
    """The handler of a call that the framework has already turned down."""
    raise ToolFailure("The framework did not run this call.")


def reported_failure(tool: Tool, message: str) -> Exception:
    """For a failure that other software reports. Unlike `ToolFailure`, it may follow an effect."""
    return RuntimeError(message) if tool._once else ToolFailure(message)
