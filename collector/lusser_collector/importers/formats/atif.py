"""ATIF, the trajectories that Harbor writes, with the reward in their trial's `result.json`.

A run has its continuations and sub-agents, without the steps that it copied. Its task is the
trial's `task_name`. Every reward is a score. The only reward, or the one named `reward`, is also
the verdict. A trial that crashed before it had a trajectory is a failed run.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import add_messages, text_of
from lusser_collector.importers.files import MAX_RECORD, unpack
from lusser_collector.importers.formats.tau_bench import judge
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, listed
from lusser_collector.importers.observations import fields, scores, token_usage
from lusser_collector.importers.runs import ImportedRun, digest
from lusser_collector.importers.turns import time_of
from lusser_collector.importers.value_parsing import ValueParser, finite, label

_TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens")
_TRAJECTORY = "agent/trajectory.json"  # in a trial's folder


def _is_trial(value: Mapping[str, Any]) -> bool:
    return "trial_name" in value and "verifier_result" in value


def _recognises(value: Mapping[str, Any]) -> bool:
    return str(value.get("schema_version")).startswith("ATIF") or _is_trial(value)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    path = parser.path
    if not _is_trial(record.value):
        in_trial = path and path.match(f"{_TRAJECTORY}*")
        trial = _trial(path.parent.parent / "result.json") if path and in_trial else {}
        yield from _trajectory(record, parser, trial)
    elif not (path and any(path.parent.glob(f"{_TRAJECTORY}*"))):
        # A trial that crashed has no trajectory, and the completion rate must count it.
        info = record.value.get("agent_info")
        run = ImportedRun(agent=label(dig(info, "name")) or "imported")
        run.version = label(dig(info, "model_info", "name"))
        yield _judged(run, record.value, parser)


def _trial(path: Path) -> Json:
    if not path.is_file():
        return {}
    try:
        with path.open("rb") as file:
            trial = fields(unpack(file).text().read(MAX_RECORD))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Check its permissions.") from None
    if not trial:
        raise BadInput(f"{path} has this run's reward, and is not JSON. Mend it or take it out.")
    return trial


def _trajectory(
    record: Record, parser: ValueParser, trial: Json, parent: str | None = None
) -> Iterator[Item]:
    given = fields(record.value)
    if not isinstance(given.get("steps"), list):
        raise BadInput("This trajectory has no list of steps. Mend it or take it out.")
    steps, agent = list(map(fields, given["steps"])), fields(given.get("agent"))
    name, model = label(agent.get("name")) or "imported", label(agent.get("model_name"))
    session, own_key = f"atif {name} {label(given.get('session_id'))}", digest(given)
    position = int(finite(dig(agent, "extra", "continuation_index")) or 0)
    folder = parser.path.parent if parser.path else Path()
    run = ImportedRun(
        agent=name,
        version=model,
        conversation=label(given.get("session_id")),
        identity=[session, label(given.get("trajectory_id")), parent],
        attributes={"agent_version": label(agent.get("version"))},
        tools=list(listed(agent.get("tool_definitions"))),
        # Continuations and sub-agents are files of their own, which their trajectory names.
        keys=(own_key, *(str(folder / ref) for ref in _references(given, steps))),
    )
    if folder.name == "agent":  # A scripted agent writes the same file in every trial.
        run.identity.append(folder.parent.name)
    if parent:
        run.part_of, run.position = (parent,), 1
    elif position:
        run.part_of, run.position = (str(parser.path), session), 1 + position
    elif parser.path and not parser.path.name.startswith("trajectory.json"):
        run.keys, run.part_of, run.position = (*run.keys, session), (str(parser.path),), 1
    else:
        run.keys += (session,)
    new = (step for step in steps if not step.get("is_copied_context"))
    add_messages(run, (one for step in new for one in _messages(step)), parser, model=model)
    run.version = run.version or label(agent.get("version"))
    if given.get("continued_trajectory_ref"):
        run.output = None
    yield _judged(run, trial, parser) if trial else run
    inner = record.within("sub-agent", listed(given.get("subagent_trajectories")))
    yield from each(inner, lambda one: _trajectory(one, parser, {}, own_key))


def _results(step: Json) -> list[Json]:
    return list(map(fields, listed(dig(step, "observation", "results"))))


def _references(trajectory: Json, steps: list[Json]) -> Iterator[str]:
    results = (result for step in steps for result in _results(step))
    inner = (ref for result in results for ref in listed(result.get("subagent_trajectory_ref")))
    paths = [
        trajectory.get("continued_trajectory_ref"),
        *(dig(r, "trajectory_path") for r in inner),
    ]
    return filter(None, map(label, paths))


def _messages(step: Json) -> Iterator[Json]:
    source, metrics = step.get("source"), fields(step.get("metrics"))
    calls = [
        {
            "id": call.get("tool_call_id"),
            "name": call.get("function_name"),
            "arguments": call.get("arguments"),
        }
        for call in map(fields, listed(step.get("tool_calls")))
    ]
    tokens = [*map(metrics.get, _TOKENS), dig(metrics, "extra", "cache_creation_input_tokens")]
    yield {
        "role": "assistant" if source == "agent" else source,
        "content": text_of(step.get("message")),
        "tool_calls": calls,
        "timestamp": step.get("timestamp"),
        "model": step.get("model_name"),
        "usage": token_usage(*tokens),
        "cost": metrics.get("cost_usd"),
    }
    for place, result in enumerate(_results(step)):
        content, call_id = text_of(result.get("content")), result.get("source_call_id")
        if call_id or place < len(calls):
            said = fields(result.get("extra"))  # ATIF has no flag for failure, so some add one.
            flags: Json = {key: said[key] for key in ("is_error", "error", "status") if key in said}
            yield {"role": "tool", "tool_call_id": call_id, "content": content, **flags}
        elif content:  # what the environment showed an agent that calls no tools
            yield {"role": "user", "content": content}


def _judged(run: ImportedRun, trial: Json, parser: ValueParser) -> ImportedRun:
    run.task, run.ending = label(trial.get("task_name")), "completed"
    run.identity = [run.identity, label(trial.get("trial_name"))]
    run.attributes["trial"] = label(trial.get("trial_name"))
    if raised := fields(trial.get("exception_info")):
        words = (label(raised.get(key)) for key in ("exception_type", "exception_message"))
        run.ending, run.reason = "failed", ": ".join(filter(None, words))
    rewards = fields(dig(trial, "verifier_result", "rewards"))
    reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
    judge(run, parser.number(reward, "reward"), "harbor")
    at = time_of(trial.get("finished_at"), parser)
    run.scores += scores(None, rewards, at_ns=at, scored_by="harbor")
    return run


FORMAT = Format(_recognises, _read)
