"""tau2-bench result files: {info, tasks, simulations}.

Each trial is a run. The agent is the domain, the version is the model, and the system prompt is the
domain's policy. The task's expected actions become the expected tools. Tools that the simulated
user called are not steps. A failure's note names the checks that failed, and marks those that the
benchmark did not count as `not scored`.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import add_messages, text_of
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.formats.tau_bench import (
    NOT_TOLD,
    WRONG_DATABASE,
    expected_tools,
    judge,
    shown_call,
)
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, listed
from lusser_collector.importers.runs import ImportedRun
from lusser_collector.importers.value_parsing import ValueParser, label

_NORMAL_ENDS = ("user_stop", "agent_stop")


def _recognises(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("simulations"), list | DiskList) or "reward_info" in value


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    results = record.value
    expected = {
        label(dig(task, "id")): expected_tools(dig(task, "evaluation_criteria", "actions"))
        for task in listed(results.get("tasks"))
    }
    read = partial(_simulation, results.get("info"), expected, parser)
    if "simulations" in results:
        return each(record.within("simulation", listed(results["simulations"])), read)
    return read(record)


def _simulation(
    info: Any, expected: dict[str | None, list[str] | None], parser: ValueParser, record: Record
) -> Iterator[Item]:
    simulation = record.value
    if not isinstance(messages := dig(simulation, "messages"), list):
        raise BadInput("This simulation has no list of messages. Mend it or take it out.")
    task, model = label(simulation.get("task_id")), label(dig(info, "agent_info", "llm"))
    domain = label(dig(info, "environment_info", "domain_name"))
    start, end = (parser.time_ns(simulation.get(key), key) for key in ("start_time", "end_time"))
    tools = dig(info, "environment_info", "tool_defs")
    run = ImportedRun(
        agent=domain or "tau2-bench",
        version=model,
        task=task,
        identity=label(simulation.get("trial")),
        attributes={"trial": simulation.get("trial"), "domain": domain},
        expected_tools=expected.get(task),
        instructions=text_of(simulation.get("policy") or dig(info, "environment_info", "policy"))
        or None,
        tools=list(tools.values() if isinstance(tools, dict) else listed(tools)),
        start_ns=start,
        duration_ns=end - start if start and end and start <= end else None,
    )
    if (reason := label(simulation.get("termination_reason"))) in _NORMAL_ENDS:
        run.ending = "completed"
    elif reason:
        run.ending, run.reason = "failed" if reason.endswith("_error") else "stopped", reason
    checks = simulation.get("reward_info")
    judge(run, parser.number(dig(checks, "reward"), "reward"), "tau2-bench", _reasons(checks))
    greeting = []
    if messages and _is_greeting(messages[0]):
        greeting = [("assistant", text_of(messages.pop(0).get("content")))]
    yield add_messages(run, _seen_by_agent(messages), parser, model=model, prompt=greeting)


def _reasons(checks: Any) -> Iterator[str]:
    """The checks that failed. The benchmark runs them all, but counts only those of its basis."""
    basis = listed(dig(checks, "reward_basis"))
    failed = list(_failed_checks(checks))
    yield from (reason for kind, reason in failed if not basis or kind in basis)
    yield from (f"not scored: {reason}" for kind, reason in failed if basis and kind not in basis)


def _failed_checks(checks: Any) -> Iterator[tuple[str, str]]:
    def unmet(name: str, passed: str = "met") -> Iterator[Any]:
        return (check for check in listed(dig(checks, name)) if dig(check, passed) is False)

    if dig(checks, "db_check", "db_match") is False:
        yield "DB", WRONG_DATABASE
    for check in unmet("communicate_checks"):
        yield "COMMUNICATE", f"{NOT_TOLD} {label(check.get('info'))}"
    for check in unmet("env_assertions"):
        assertion = check.get("env_assertion")
        call = {"name": dig(assertion, "func_name"), "arguments": dig(assertion, "arguments")}
        yield "ENV_ASSERTION", f"{shown_call(call)} failed"
    for check in unmet("action_checks", "action_match"):
        who = "the user" if dig(check, "action", "requestor") == "user" else "the agent"
        yield "ACTION", f"{who} did not call {shown_call(check.get('action'))}"
    for check in unmet("nl_assertions"):
        said, why = (text_of(check.get(name)) for name in ("nl_assertion", "justification"))
        yield "NL_ASSERTION", f'"{said}" was not met' + (f" ({why})" if why else "")


def _is_greeting(message: Any) -> bool:
    """The harness speaks the agent's first line itself, with no model call."""
    asked = dig(message, "usage") or dig(message, "tool_calls")
    return dig(message, "role") == "assistant" and not asked


def _seen_by_agent(messages: list[Any]) -> Iterator[Any]:
    """The simulated user calls tools too, and the agent never sees their results."""
    for message in messages:
        for one in listed(dig(message, "tool_messages")) or [message]:
            if dig(one, "role") == "user":
                yield one | {"tool_calls": None}
            elif dig(one, "role") != "tool" or one.get("requestor") != "user":
                yield one


FORMAT = Format(_recognises, _read, frozenset({"simulations"}))
