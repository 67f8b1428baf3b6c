"""Reads the OpenAI Agents SDK's agents, tools and items, for its guard."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from agents import Agent, FunctionTool, Handoff, RunContextWrapper

from lusser.integrations.common.answers import Answer
from lusser.integrations.common.guard import FrameworkTool
from lusser.tools import Options
from lusser.util.values import strict_json

Context = RunContextWrapper[Any]
_NULL = {"type": "null"}


def offer_of(
    tool: FunctionTool, context: Context | None = None, call_id: str = ""
) -> FrameworkTool:
    options, rule = Options(timeout=tool.timeout_seconds), tool.needs_approval
    if callable(rule):
        decide: Callable[..., Any] = rule
        options["needs_approval"] = lambda arguments: decide(context, arguments, call_id)
    elif rule:
        options["needs_approval"] = True
    return FrameworkTool(_as_the_function_takes(tool.params_json_schema), options)


def _as_the_function_takes(schema: dict[str, Any]) -> dict[str, Any]:
    """A strict schema requires even the arguments that have a default, and drops a null one."""
    optional = {
        name
        for name, part in schema.get("properties", {}).items()
        if isinstance(part, dict) and ("default" in part or _NULL in part.get("anyOf", ()))
    }
    return schema | {"required": [n for n in schema.get("required", ()) if n not in optional]}


def rejections_in(items: list[Any]) -> Iterator[Answer]:
    """A paused call gets an output without being invoked only when it is rejected."""
    calls = {}
    for item in items:
        kind = item.get("type") if isinstance(item, dict) else None
        if kind == "function_call":
            calls[item["call_id"]] = item
        elif kind == "function_call_output" and (call := calls.get(item["call_id"])):
            told = str(item["output"])
            yield Answer(item["call_id"], call["name"], call["arguments"], told, "denied")


def is_object(text: str) -> bool:
    try:
        return strict_json(json.loads(text)).startswith("{")
    except (ValueError, RecursionError):
        return False


def team_of(agent: Any, found: list[Agent[Any]]) -> list[Agent[Any]]:
    if isinstance(agent, Handoff):
        agent = agent._agent_ref and agent._agent_ref()
    if isinstance(agent, Agent) and not any(agent is member for member in found):
        found.append(agent)
        for other in (*agent.handoffs, *(getattr(t, "_agent_instance", None) for t in agent.tools)):
            team_of(other, found)
    return found


def handoff_name(target: Any) -> str:
    return target.tool_name if isinstance(target, Handoff) else Handoff.default_tool_name(target)
