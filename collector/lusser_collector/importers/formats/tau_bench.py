"""tau-bench result files: a list of {task_id, trial, reward, info, traj}."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import add_messages
from lusser_collector.importers.items import Format, Item, Record
from lusser_collector.importers.json_values import dig, json_text, listed
from lusser_collector.importers.runs import ImportedRun, ImportedStep
from lusser_collector.importers.value_parsing import ValueParser, label

WRONG_DATABASE = "the database did not end as expected"
NOT_TOLD = "the user was not told"


def _recognises(value: Mapping[str, Any]) -> bool:
    return "traj" in value or ("task_id" in value and "reward" in value and "info" in value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    result, info = record.value, record.value.get("info")
    if not isinstance(result.get("traj"), list):
        raise BadInput("This result has no list of messages under traj. Mend it or take it out.")
    run = ImportedRun(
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
    judge(run, parser.number(result.get("reward"), "reward"), "tau-bench", _reasons(info))
    for step in add_messages(run, result["traj"], parser).events:
        if isinstance(step, ImportedStep) and (step.result or "").startswith("Unknown action"):
            step.failure, step.error = "unknown_tool", step.result
    yield run


def _reasons(info: Any) -> Iterator[str]:
    checks = dig(info, "reward_info", "info")
    if dig(checks, "r_actions") == 0:
        yield WRONG_DATABASE
        if actions := listed(dig(info, "task", "actions")):
            yield "expected calls: " + ", ".join(map(shown_call, actions))
    if isinstance(outputs := dig(checks, "outputs"), dict):
        yield from (f"{NOT_TOLD} {output}" for output, told in outputs.items() if not told)


def shown_call(action: Any) -> str:
    arguments = dig(action, "arguments") or dig(action, "kwargs") or {}
    return f"{label(dig(action, 'name'))}({json_text(arguments)})"


def expected_tools(actions: Any) -> list[str] | None:
    if not isinstance(actions, list):
        return None
    own = (action for action in actions if dig(action, "requestor") != "user")
    return sorted({name for action in own if (name := label(dig(action, "name")))})


def judge(
    run: ImportedRun, reward: float | None, judged_by: str, reasons: Iterable[str] = ()
) -> None:
    if reward is not None:
        run.success = reward >= 1 - 1e-6  # the benchmarks' own tolerance
        run.judged_by = judged_by
        run.note = ", ".join(filter(None, [f"reward {reward:g}", run.reason]))
        if not run.success and (why := "; ".join(reasons)):
            run.note += f": {why}"


FORMAT = Format(_recognises, _read)
