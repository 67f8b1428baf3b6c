"""tau-bench result files: a list of {task_id, trial, reward, info, traj}."""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import add_messages
from lusser_collector.importers.items import Format, Item, Record
from lusser_collector.importers.loose_json import dig
from lusser_collector.importers.runs import Run, Step
from lusser_collector.importers.spelling import Spelling, label


def _recognises(value: Mapping[str, Any]) -> bool:
    return "traj" in value or ("task_id" in value and "reward" in value and "info" in value)


def _read(record: Record, spelling: Spelling) -> Iterator[Item]:
    result, info = record.value, record.value.get("info")
    if not isinstance(result.get("traj"), list):
        raise BadInput("This result has no list of messages under traj. Mend it or take it out.")
    run = Run(
        agent="tau-bench",
        task=label(result.get("task_id")),
        identity=label(result.get("trial")),
        attributes={"trial": result.get("trial")},
        expected_tools=expected_tools(dig(info, "task", "actions")),
        ending="completed",
    )
    if error := label(dig(info, "error")):
        run.ending, run.reason = "failed", error
    elif isinstance(info, dict) and info.get("reward_info", "") is None:
        run.ending, run.reason = "stopped", "max_steps"  # it is scored only if it ends in time
    judge(run, spelling.number(result.get("reward"), "reward"), "tau-bench")
    for step in add_messages(run, result["traj"], spelling).events:
        if isinstance(step, Step) and (step.result or "").startswith("Unknown action"):
            step.failure, step.error = "unknown_tool", step.result
    yield run


def expected_tools(actions: Any) -> list[str] | None:
    if not isinstance(actions, list):
        return None
    own = (action for action in actions if dig(action, "requestor") != "user")
    return sorted({name for action in own if (name := label(dig(action, "name")))})


def judge(run: Run, reward: float | None, judged_by: str) -> None:
    if reward is not None:
        run.success = reward >= 1 - 1e-6  # the benchmarks' own tolerance
        run.judged_by = judged_by
        run.note = ", ".join(filter(None, [f"reward {reward:g}", run.reason]))


FORMAT = Format(_recognises, _read)
