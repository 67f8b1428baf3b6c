"""tau2-bench result files: {info, tasks, simulations}."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import add_messages, text_of
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.formats.tau_bench import expected_tools, judge
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.loose_json import dig, listed
from lusser_collector.importers.runs import Run
from lusser_collector.importers.spelling import Spelling, label

_NORMAL_ENDS = ("user_stop", "agent_stop")


def _recognises(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("simulations"), list | DiskList) or "reward_info" in value


def _read(record: Record, spelling: Spelling) -> Iterator[Item]:
    results = record.value
    expected = {
        label(dig(task, "id")): expected_tools(dig(task, "evaluation_criteria", "actions"))
        for task in listed(results.get("tasks"))
    }
    read = partial(_simulation, results.get("info"), expected, spelling)
    if "simulations" in results:
        return each(record.within("simulation", listed(results["simulations"])), read)
    return read(record)


def _simulation(
    info: Any, expected: dict[str | None, list[str] | None], spelling: Spelling, record: Record
) -> Iterator[Item]:
    simulation = record.value
    if not isinstance(messages := dig(simulation, "messages"), list):
        raise BadInput("This simulation has no list of messages. Mend it or take it out.")
    task, model = label(simulation.get("task_id")), label(dig(info, "agent_info", "llm"))
    domain = label(dig(info, "environment_info", "domain_name"))
    start, end = (spelling.time_ns(simulation.get(key), key) for key in ("start_time", "end_time"))
    run = Run(
        agent=domain or "tau2-bench",
        version=model,
        task=task,
        identity=label(simulation.get("trial")),
        attributes={"trial": simulation.get("trial"), "domain": domain},
        expected_tools=expected.get(task),
        start_ns=start,
        duration_ns=end - start if start and end and start <= end else None,
    )
    if (reason := label(simulation.get("termination_reason"))) in _NORMAL_ENDS:
        run.ending = "completed"
    elif reason:
        run.ending, run.reason = "failed" if reason.endswith("_error") else "stopped", reason
    judge(run, spelling.number(dig(simulation, "reward_info", "reward"), "reward"), "tau2-bench")
    greeting = []
    if messages and _is_greeting(messages[0]):
        greeting = [("assistant", text_of(messages.pop(0).get("content")))]
    yield add_messages(run, _seen_by_agent(messages), spelling, model=model, heard=greeting)


def _is_greeting(message: Any) -> bool:
    """The harness speaks the agent's first line itself, with no model call."""
    asked = dig(message, "usage") or dig(message, "tool_calls")
    return dig(message, "role") == "assistant" and not asked


def _seen_by_agent(messages: list[Any]) -> Iterator[Any]:
    """The simulated user calls tools too, and the agent never sees their results."""
    for message in messages:
        for one in listed(dig(message, "tool_messages")) or [message]:
            if dig(one, "role") != "tool" or one.get("requestor") != "user":
                yield one


FORMAT = Format(_recognises, _read, frozenset({"simulations"}))
