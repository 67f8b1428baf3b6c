"""Lists of chat messages: bare, or under any key beside what describes the run.

The list may lie up to four objects deep. Beside it, `trial`, `id` and `metadata` become the run's
attributes. `instructions` and `functions` can stand for `system` and `tools`. The answer to a
logged request may be under `response`, `output`, `outputs`, `choices` or `candidates`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lusser.rules import conventions as names
from lusser_collector.common.records import Json
from lusser_collector.dialects.messages import (
    is_message,
    is_message_list,
    read_message,
    unbatched,
    unwrapped,
)
from lusser_collector.dialects.results import stated_error
from lusser_collector.importers.conversations import add_messages, text_of
from lusser_collector.importers.formats import step_log
from lusser_collector.importers.formats.tau_bench import judge
from lusser_collector.importers.items import Format, Item, Part, Record
from lusser_collector.importers.json_values import as_dict, dig, first, listed, parse_json
from lusser_collector.importers.runs import ImportedModelCall, ImportedRun
from lusser_collector.importers.value_parsing import ValueParser, label, truth

_USUAL = ("messages", "conversation", "input", "contents")
_ANSWERS = ("response", "output", "outputs", "choices", "candidates", "generations", "result")
_BODIES = ("request", *_ANSWERS)
_CALL_LISTS = ("steps", "intermediate_steps", "tool_calls", "toolCalls")
_TOTALS = ("usage", "totalUsage", "total_usage", "token_usage", "usageMetadata")
_OF_ANSWER = ("usage", "usageMetadata", "usage_metadata", "stopReason", "modelVersion")
_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_OWNERS = ("run_id", "conversation_id", "session_id")  # of a message that comes by itself
_MAX_DEPTH = 4


class _Found(NamedTuple):
    path: tuple[str, ...]
    messages: list[Any]
    about: Json  # the fields of the objects around the list


def _recognises(value: Mapping[str, Any]) -> bool:
    if is_message(value):
        return "role" in value or not step_log.FORMAT.recognises(value)
    if "tool" in value:  # a step whose input happens to be messages
        return False
    if any(is_message_list(value.get(key)) for key in _USUAL):
        return True
    is_other = step_log.FORMAT.recognises(value) or any(map(_is_list_of_runs, value.values()))
    return not is_other and any(_lists(dict(value)))


def _is_list_of_runs(value: Any) -> bool:
    run = value[0] if isinstance(value, list) and value else None
    return isinstance(run, dict) and not is_message(run) and any(_lists(run))


def _lists(holder: Json, path: tuple[str, ...] = (), outer: Json | None = None) -> Iterator[_Found]:
    about = (outer or {}) | holder
    for key, value in holder.items():
        # Databases store a list, or a whole request or answer, as text.
        if isinstance(value, str) and value.startswith(("[{", '{"') if key in _BODIES else "[{"):
            value = parse_json(value)
        if is_message_list(value):
            yield _Found((*path, key), unbatched(value), about)
        elif isinstance(value, dict) and len(path) < _MAX_DEPTH:
            if not is_message(value):
                yield from _lists(value, (*path, key), about)
            elif key in _ANSWERS:
                yield _Found((*path, key), [value], about)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    value = record.value
    if is_message(value) and not any(is_message_list(value.get(key)) for key in _USUAL):
        yield _part(record)
        return
    lists = list(_lists(value))
    answers = [one for one in lists if not set(one.path).isdisjoint(_ANSWERS)]
    asked = [one for one in lists if set(one.path).isdisjoint(_ANSWERS)]
    if usual := [one for key in _USUAL for one in asked if one.path == (key,)]:
        run = _run(usual[0].about, _joined(usual[0], answers), parser)
        if not answers:
            _add_failed_request(run, value)
        unread = (one for one in asked if one is not usual[0] and _has_more_calls(one, usual[0]))
        run.unread += [f'messages under "{".".join(one.path)[:60]}"' for one in unread]
        yield run
        return
    conversations = _longest(asked or answers)
    for one in conversations:
        if len(one.path) == 1 and first(unwrapped(as_dict(one.messages[0])), *_OWNERS):
            rows = record.within("item", one.messages)  # a table of several runs' messages
            yield from (_part(Record(row.place, row.value, record.place)) for row in rows)
        elif len(conversations) == 1:
            yield _run(one.about, _joined(one, answers if asked else []), parser)
        else:
            about = one.about | {"id": ".".join(one.path), "run_id": None}
            yield _run(about, _joined(one, []), parser)


def _longest(lists: list[_Found]) -> list[_Found]:
    """Leaves out each list that only repeats the start or the end of another, as a state's may."""
    longest = max(lists, key=lambda one: len(one.messages))
    return [one for one in lists if one is longest or not _repeats(one.messages, longest.messages)]


def _repeats(part: list[Any], whole: list[Any]) -> bool:
    """Whether `whole` holds these messages in a row, in whatever shape."""
    starts = (0, 1, len(whole) - len(part))  # A system prompt may come first.
    return any(
        all(read_message(one) == read_message(whole[at]) for at, one in enumerate(part, start))
        for start in starts
        if 0 <= start <= len(whole) - len(part)
    )


def _has_more_calls(other: _Found, read: _Found) -> bool:
    messages = filter(None, map(read_message, other.messages))
    return any(one.requests for one in messages) and not _repeats(other.messages, read.messages)


def _joined(asked: _Found, answers: list[_Found]) -> list[Any]:
    """A logged request has the API's answer beside its messages. A graph's output repeats them."""
    if not answers:
        return _with_usage(asked) if asked.path[-1] in _ANSWERS else asked.messages
    answer = max(answers, key=lambda one: len(one.messages))
    if _repeats(asked.messages, answer.messages):
        return answer.messages
    if len(answer.messages) > 1 and _repeats(answer.messages, asked.messages):
        return asked.messages
    return [*asked.messages, *_with_usage(answer)]


def _with_usage(answer: _Found) -> list[Any]:
    """The usage stands beside the answer, and is that of one model call."""
    messages = answer.messages
    if answer.path[-1] in ("choices", "candidates", "generations"):  # These are alternatives.
        messages = [next(filter(is_message, messages))]
    if sum(dig(message, "role") == "assistant" for message in messages) > 1:
        return messages
    shared = {key: answer.about[key] for key in _OF_ANSWER if key in answer.about}
    return [shared | message if isinstance(message, dict) else message for message in messages]


def _run(about: Json, messages: list[Any], parser: ValueParser) -> ImportedRun:
    model, trial = label(first(about, "model", "modelId")), about.get("trial")
    own_id = label(first(about, "run_id", "id", "conversation_id", "session_id"))
    expected = about.get("expected_tools")
    run = ImportedRun(
        agent=label(about.get("agent")) or "imported",
        run_id=label(about.get("run_id")),
        version=label(about.get("version")) or model,
        task=label(first(about, "task", "task_id")),
        identity=None if trial is None and own_id is None else [label(trial), own_id],
        attributes={**as_dict(about.get("metadata")), "trial": trial, "id": label(about.get("id"))},
        expected_tools=list(filter(None, map(label, expected)))
        if isinstance(expected, list)
        else None,
        success=truth(about.get("success"), "success"),
        judged_by="transcript",
        tools=list(listed(first(about, "tools", "functions") or dig(about, "toolConfig", "tools"))),
    )
    if run.success is None:
        judge(run, parser.number(about.get("reward"), "reward"), "transcript")
    instructions = first(about, *_INSTRUCTIONS)
    system = text_of(dig(instructions, "parts") or instructions)
    prompt = [("system", system)] if system else []
    add_messages(run, messages, parser, model=model, prompt=prompt)
    run.unread += _left_beside(run, about)
    return run


def _left_beside(run: ImportedRun, about: Json) -> Iterator[str]:
    """Names the calls and tokens that stand beside the messages, if the messages have none."""
    calls = [event for event in run.events if isinstance(event, ImportedModelCall)]
    if len(calls) == len(run.events):
        lists = (key for key in _CALL_LISTS if isinstance(about.get(key), list) and about[key])
        yield from (f'calls under "{key}"' for key in lists)
    if not any(call.details[names.INPUT_TOKENS] for call in calls):
        totals = (key for key in _TOTALS if any(as_dict(about.get(key)).values()))
        yield from (f'token count "{key}"' for key in totals)


def _add_failed_request(run: ImportedRun, logged: Json) -> None:
    """A logged request may have an error in place of its answer."""
    if error := stated_error(as_dict(logged.get("response"))):
        details = {names.MODEL: label(first(logged, "model", "modelId"))}
        call = ImportedModelCall(prompt=run.pending_messages, said="", details=details, error=error)
        run.events.append(call)
        run.pending_messages, run.ending, run.reason = [], "failed", error


def _part(record: Record) -> Part:
    owner = label(first(as_dict(record.value), *_OWNERS))
    return Part(_assemble, f"{record.array} {owner}", record)


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    messages = [record.value for record in records]
    opening = as_dict(messages[0])
    run = ImportedRun(agent="imported", run_id=label(opening.get("run_id")))
    run.identity = label(first(opening, *_OWNERS))
    yield add_messages(run, messages, parser)


FORMAT = Format(_recognises, _read)
