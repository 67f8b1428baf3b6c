"""A plan is made through one more tool, which the loop answers itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lusser.context.recorder import LONGEST_NAME
from lusser.context.run import RunContext
from lusser.redaction import Redactor
from lusser.rules import conventions as names
from lusser.runtime.scope import current_scope
from lusser.tools import Tool
from lusser.util import clock

TOOL = "plan"
MOST_STEPS = 50
NOTED = "The plan is noted. Carry it out, and plan again if what you learn calls for it."
COMES_FIRST = f"Nothing ran. The only tool for now is {TOOL}: call it first."
_DESCRIPTION = (
    "Set out the steps that remain. Call this before you act, after a step has failed, and when "
    "a result changes the facts that the plan rested on. The steps can use these tools:"
)


def planning_tool(tools: Mapping[str, Tool]) -> Tool:
    step = {
        "type": "object",
        "properties": {"tool": {"type": "string", "enum": [*tools]}, "purpose": {"type": "string"}},
        "required": ["tool", "purpose"],
    }
    schema = {
        "type": "object",
        "properties": {
            "steps": {"type": "array", "items": step, "maxItems": MOST_STEPS},
            "reason": {"type": "string", "description": "Why the last plan no longer holds."},
        },
        "required": ["steps"],
    }
    listed = [f"{name}: {tool.description}" for name, tool in tools.items()]
    return Tool.from_schema(TOOL, "\n".join([_DESCRIPTION, *listed]), schema, lambda **_: None)


@dataclass
class Plan:
    made: int = 0  # the number of plans so far
    broken_by: str | None = None  # the failure that makes a new plan necessary
    steps: list[dict[str, Any]] = field(default_factory=list)  # tool, purpose and fate

    @property
    def is_due(self) -> bool:
        return not self.made or self.broken_by is not None

    def replace(self, arguments: Mapping[str, Any], run: RunContext, redactor: Redactor) -> None:
        said = arguments.get("reason") if run.recorder.records_content else None
        reason = "; ".join(filter(None, [self.broken_by, said])) or "the facts changed"
        self.account(run, redactor)
        self.steps = [
            {"tool": step["tool"], "purpose": step["purpose"], "fate": "not done"}
            for step in arguments["steps"]
        ]
        self._tell(run, redactor, reason if self.made else None, with_fates=False)
        self.made, self.broken_by = self.made + 1, None

    def follow(self, tool: str, ok: bool) -> None:
        """A call stands for the first step with its tool that has yet to be done."""
        for step in self.steps:
            if step["tool"] == tool and step["fate"] in ("not done", "failed"):
                step["fate"] = "done" if ok else "failed"
                return
        self.steps.append({"tool": tool, "purpose": "", "fate": "not planned"})

    def account(self, run: RunContext, redactor: Redactor) -> None:
        """Say what became of each step, unless all went as planned."""
        if any(step["fate"] != "done" for step in self.steps):
            self._tell(run, redactor, "as carried out", with_fates=True)

    def _tell(
        self, run: RunContext, redactor: Redactor, reason: str | None, with_fates: bool
    ) -> None:
        def line(step: dict[str, Any]) -> str:
            purpose = (
                f": {step['purpose']}" if step["purpose"] and run.recorder.records_content else ""
            )
            told = redactor.preview(step["tool"] + purpose, LONGEST_NAME)
            return f"{told} ({step['fate']})" if with_fates else told

        told: dict[str, Any] = {names.PLAN_STEPS: [*map(line, self.steps[: 2 * MOST_STEPS])]}
        if reason:
            told[names.PLAN_REASON] = redactor.preview(reason, 2 * LONGEST_NAME)
        if scope := current_scope():  # the run's span, or the step that is a sub-agent
            scope.span.add_event(names.PLAN, told, clock.now_ns())
